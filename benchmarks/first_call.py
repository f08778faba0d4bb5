"""How much longer a model's first call takes than its second, in a new process."""

import json
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

from common import in_new_process, parser, seconds

import jaxcount as jc

WORK = {
    "NaiveBayes": lambda model, counts: model(random_state=0).fit(counts).predict(counts),
    "fit": lambda fit, counts: fit(counts),
    "TopicModel": lambda model, counts: model(random_state=0).fit(counts).transform(counts),
    "Clustering": lambda model, counts: model(random_state=0).fit(counts),
    "HiddenMarkovModel": lambda model, counts: model(random_state=0).fit(counts.matrix.sum(1)),
}


def once(data: Path, name: str, num_rows: int) -> dict[str, float]:
    lines = (data / "sms" / "SMSSpamCollection").read_text("utf-8").split("\n")[:num_rows]
    labels, texts = zip(*(line.split("\t", 1) for line in lines), strict=True)
    words = jc.TextCounter().transform(texts)
    counts = jc.Counts(words.matrix, column_names=words.column_names, labels=labels)
    work = partial(WORK[name], getattr(jc, name), counts)
    return {"first": seconds(work), "second": seconds(work)}


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--rounds", type=int, default=5)
    options.add_argument("--before", type=Path, help="a checkout of another version, to compare")
    options.add_argument("--only", choices=WORK)
    options.add_argument("--once", type=int, metavar="ROWS", help="one run, for this script")
    arguments = options.parse_args()
    if arguments.once:
        print(json.dumps(once(arguments.data, arguments.only, arguments.once)))
        return
    for name in [arguments.only] if arguments.only else WORK:
        runs: dict[str, list[dict[str, float]]] = {}
        for turn in range(arguments.rounds):
            run = partial(in_new_process, __file__, arguments.data, "--only", name, "--once")
            with tempfile.TemporaryDirectory() as loops:
                found = {"new machine": run(1000, NUMBA_CACHE_DIR=loops)}
                found["new size"] = run(900 + 50 * turn, NUMBA_CACHE_DIR=loops)
            if arguments.before:
                found["before"] = run(1000, PYTHONPATH=str(arguments.before))
            for case, times in found.items():
                runs.setdefault(case, []).append(times)
        for case, times in runs.items():
            first, second = (median(x[call] for x in times) for call in ("first", "second"))
            gap = median(x["first"] - x["second"] for x in times)
            print(f"{name:17} {case:11} {first:5.2f} s, then {second:5.2f} s: {gap:.2f} s more")


if __name__ == "__main__":
    main()
