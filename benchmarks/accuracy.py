"""Test accuracy beside the expected figures. The exit status is 1 if any is missed."""

import itertools
import sys
import tomllib
from pathlib import Path

from common import load_split, parser
from sklearn.naive_bayes import MultinomialNB

import jaxcount as jc


def main() -> int:
    options = parser(__doc__)
    options.add_argument("--config", type=Path, default=Path(__file__).with_name("published.toml"))
    arguments = options.parse_args()
    config = tomllib.loads(arguments.config.read_text())
    misses = 0
    for name, expected in config["data"].items():
        split = load_split(arguments.data / name)
        tolerance = expected.pop("tolerance")
        baseline = MultinomialNB().fit(*split[:2]).score(*split[2:])
        print(f"{name}: MultinomialNB {100 * baseline:.2f}")
        for process, (place, vocabulary) in itertools.product(
            expected, enumerate(("infinite", "finite"))
        ):
            line = f"  {process:4} {vocabulary:8}  expected {expected[process][place]:.1f}"
            for preset in ("default", "published"):
                model = jc.NaiveBayes(
                    process, vocabulary=vocabulary, hyperpriors=preset, **config["model"]
                )
                accuracy = 100 * model.fit(*split[:2]).score(*split[2:])
                missed = abs(accuracy - expected[process][place]) > tolerance
                misses += missed
                line += f"  {preset} priors {accuracy:.2f}{' MISSED' * missed}"
            print(line, flush=True)
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main())
