"""From benchmarks/, with AUDITKIT_DATA set: python -m gate [TRIAL...]"""

import argparse
from collections import Counter
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

from threadpoolctl import threadpool_limits

from auditkit.evidence.judgement import Judgement
from gate.subjects import MODELS, SOURCES
from gate.trials import PLAN

HEADER = """\
| Trial | Table | Model | Runs | Pass | Fail | Inconclusive | Runs by cause |
|---|---|---|--:|--:|--:|--:|---|"""


def causes(judgement: Judgement) -> set[str]:
    changes = judgement.comparison.changes if judgement.comparison else []
    counted = {c.message: c.name for c in changes if c.effect in ("worse", "undecided")}
    return {counted.get(reason, reason[:80]) for reason in judgement.failures + judgement.doubts}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m gate", description=__doc__)
    parser.add_argument("trials", nargs="*", metavar="TRIAL", help=", ".join(PLAN))
    parser.add_argument("--tables", nargs="+", choices=SOURCES)
    parser.add_argument("--models", nargs="+", choices=MODELS)
    parser.add_argument("--runs", type=int)
    parser.add_argument("--first-seed", type=int, default=1000, help="tune on seeds below 1000")
    options = parser.parse_args()
    threadpool_limits(1)
    print(HEADER)
    for name in options.trials or PLAN:
        trial, tables, models, runs = PLAN[name]
        seeds = range(options.first_seed, options.first_seed + (options.runs or runs))
        for table, model in product(options.tables or tables, options.models or models):
            with TemporaryDirectory() as scratch:
                judged = list(trial(SOURCES[table], model, seeds, Path(scratch)))
            verdicts = Counter(judgement.verdict for judgement in judged)
            found = Counter(cause for judgement in judged for cause in causes(judgement))
            cells = [name, table, model, len(judged)]
            cells += [verdicts[verdict] for verdict in ("pass", "fail", "inconclusive")]
            cells.append("; ".join(f"{cause}: {count}" for cause, count in found.most_common()))
            print(f"| {' | '.join(map(str, cells))} |", flush=True)


main()
