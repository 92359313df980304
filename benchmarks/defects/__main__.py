"""From benchmarks/, with AUDITKIT_DATA set: python -m defects

Each result is saved as it comes, and a second call goes on where the first one stopped.
"""

import argparse
import json
import math
import subprocess
import sys
import time
from itertools import product
from pathlib import Path

import torch
from threadpoolctl import threadpool_limits

from defects.kinds import PLAN
from defects.outcomes import outcomes
from defects.report import report

HERE = Path(__file__).parent


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m defects", description=__doc__)
    parser.add_argument("--kinds", nargs="+", choices=PLAN, default=list(PLAN))
    parser.add_argument("--first-seed", type=int, default=2000, help="tune on seeds below 1000")
    parser.add_argument("--seeds", type=int, default=20, help="how many")
    parser.add_argument("--seconds", type=float, default=math.inf, help="pause after this long")
    parser.add_argument("--out", type=Path, default=HERE / "out")
    options = parser.parse_args()

    torch.set_num_threads(1)
    threadpool_limits(1)
    describe = ["git", "describe", "--always", "--dirty"]
    commit = subprocess.check_output(describe, cwd=HERE, text=True).strip()
    options.out.mkdir(parents=True, exist_ok=True)
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    deadline, results = time.monotonic() + options.seconds, []
    for seed, key in product(seeds, options.kinds):
        file = options.out / f"{key}-{seed}.json"
        if not file.exists():
            if time.monotonic() > deadline:
                sys.exit(f"Paused at seed {seed}. Run the same command to go on.")
            kind, start = PLAN[key], time.process_time()
            result = {"kind": key, "seed": seed, "source": kind.source(seed).name, "commit": commit}
            result |= {"outcomes": outcomes(kind, seed), "seconds": time.process_time() - start}
            file.write_text(json.dumps(result))
        results.append(json.loads(file.read_text()))
    print(report(results))


main()
