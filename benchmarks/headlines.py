"""The figures of the README, and most of docs/performance.md, in under an hour."""

import platform
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from time import perf_counter

from common import parser

STEPS = [
    "speed --rounds 3",
    "first_call --rounds 1",
    "fits --rounds 1",
    "streams --only million",
    "streams --only precision",
    "density",
    "mixing --only speed --rounds 1",
    "topic_speed --only sweeps",
    "topic_speed --only transform",
    "clusters --only sweeps",
    "sequences --only speed",
    "differences --only pasilla",
    "reading",
    "topic_defaults --only sweeps",
    "topic_defaults --only quality",
    "sizes --only clusters",
    "discovery",
    "differences --only simulated",
    "sequences --only text",
]


def describe_machine() -> str:
    details = Path("/proc/cpuinfo")
    lines = details.read_text() if details.exists() else ""
    processor = dict(re.findall(r"(model name|cpu family)\s*: (.*)", lines)) or platform.processor()
    libraries = (f"{name} {version(name)}" for name in ("jax", "numba", "scikit-learn"))
    return f"{processor}, Python {platform.python_version()}, {', '.join(libraries)}"


def main() -> None:
    data = parser(__doc__).parse_args().data
    start = perf_counter()
    failed = []
    print(describe_machine())
    for step in STEPS:
        print(f"\n# {step}, after {(perf_counter() - start) / 60:.1f} minutes", flush=True)
        name, *options = step.split()
        line = [sys.executable, Path(__file__).with_name(f"{name}.py"), data, *options]
        if subprocess.run(line).returncode:
            failed.append(step)
    print(f"\nThat took {(perf_counter() - start) / 60:.1f} minutes.")
    sys.exit(f"These steps failed: {failed}" if failed else 0)


if __name__ == "__main__":
    main()
