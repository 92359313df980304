"""Every method, and whole audits, beside the fastest peers: python benchmarks/all.py [GROUP...]

Each side runs in a fresh process. With no group named, all but "slow" run. Needs AUDITKIT_DATA.
"""

import argparse
import os
import tempfile
from pathlib import Path

from table.groups import GROUPS
from table.processes import Bench

HEADER = """\
| Work | auditkit | Peer | Its time | Ratio | Accuracy | Peak GB, ours / its |
|---|--:|---|--:|--:|---|--:|"""


def duration(seconds):
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def ratio(times):
    return f"{times:.{1 if times >= 0.1 else 2}f}×"


def row(ours, theirs):
    accuracy = "; ".join(filter(None, [ours.accuracy, theirs.accuracy])) or "–"
    cells = [ours.work, duration(ours.seconds), theirs.tool, duration(theirs.seconds)]
    cells += [ratio(theirs.seconds / ours.seconds), accuracy]
    return f"| {' | '.join(cells)} | {ours.gigabytes:.2f} / {theirs.gigabytes:.2f} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=", ".join(GROUPS))
    parser.add_argument("--keep", type=Path, help="holds inputs and timings, to resume from")
    options = parser.parse_args()
    names = " ".join(options.groups).replace(",", " ").split()
    if unknown := set(names) - set(GROUPS):
        parser.error(f"no group {min(unknown)}; choose from {', '.join(GROUPS)}")
    if "AUDITKIT_DATA" not in os.environ:
        parser.error("set AUDITKIT_DATA to the folder that docs/data-sets.md describes")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(options.keep or Path(scratch))
        print(HEADER)
        for name in names or [name for name in GROUPS if name != "slow"]:
            for ours, theirs in GROUPS[name](bench):
                print(row(ours, theirs), flush=True)


if __name__ == "__main__":
    main()
