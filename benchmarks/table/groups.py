"""Each group yields pairs of timings: ours, and what it is measured against."""

import json
import socket
import subprocess
import sys
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

from table.processes import AUDITKIT


def side_by_side(method, workloads, bench):
    """The peer goes first, so that our side can compare results."""
    for workload in workloads:
        theirs = bench.call(f"methods:{method}", workload, None)[0]
        yield from zip(bench.call(f"methods:{method}", workload, theirs)[0], theirs, strict=True)


def slow(bench):
    yield from side_by_side("tcav", ["ResNet-18"], bench)
    yield from side_by_side("influence", ["mlp", "cnn"], bench)


def manifest(bench, out):
    return json.loads((bench.folder / out / "manifest.json").read_text())


def audit(bench, command, subject, out, *options, **variables):
    bench.call(f"subjects:{subject}")
    if not (bench.folder / "key.p12").exists():
        bench.time([AUDITKIT, "keygen", "--name", "Benchmark", "--out", "key.p12"])
    key = ["--key", "key.p12"] if command == "run" else []
    timing = bench.auditkit(
        command, f"{subject}/audit.toml", "--out", out, *key, *options, **variables
    )
    for name in manifest(bench, out)["seconds"]:
        assert evidence(bench, out, name)["status"] != "error", f"{name} failed in {out}"
    return timing


def evidence(bench, out, method):
    return json.loads((bench.folder / out / "evidence" / f"{method}.json").read_text())


def median(timings):
    timings = sorted(timings, key=lambda timing: timing.seconds)
    return timings[len(timings) // 2]


def whole_audit(bench, subject, title, repeats):
    """Through each interface, the sides taking turns, and then method by method."""
    ours, theirs = defaultdict(list), defaultdict(list)
    for repeat in range(repeats):
        for command in ("run", "check"):
            out = f"{subject}-{command}-{repeat}"
            ours[command].append(audit(bench, command, subject, out, "--no-cache"))
        (evaluated,) = bench.call("subjects:evaluate", subject, repeat=repeat)[0]
        steps, whole = bench.call(f"peers:{subject}", f"{subject}-run-0", repeat=repeat)
        ours["evaluate"].append(evaluated)
        theirs["evaluate"].append(replace(whole, seconds=sum(step.seconds for step in steps)))
        theirs["run"].append(whole)
        for step in steps:
            if step.work in evaluated.values:
                ours[step.work].append(replace(evaluated, seconds=evaluated.values[step.work]))
                theirs[step.work].append(step)
    for way, name in [
        ("evaluate", "evaluate"),
        ("check", "auditkit check"),
        ("run", "auditkit run"),
    ]:
        peers = median(theirs["evaluate" if way == "evaluate" else "run"])
        work = f"**Whole audit**, {title}: `{name}`"
        yield replace(median(ours.pop(way)), work=work), replace(peers, tool="all peers")
    for method, timings in ours.items():
        yield replace(median(timings), work=f"– its `{method}`"), median(theirs[method])


def cache(bench):
    for subject, name in [("flowers", "ResNet-18"), ("resnet50", "ResNet-50 with three concepts")]:
        outs = f"{subject}-first", f"{subject}-again"
        first, again = (audit(bench, "check", subject, o, AUDITKIT_CACHE_MB="2048") for o in outs)
        same = all(
            evidence(bench, outs[0], method) == evidence(bench, outs[1], method)
            for method in manifest(bench, outs[0])["seconds"]
        )
        work = f"`auditkit check` again, from the cache: {name}"
        accuracy = "same evidence" if same else "OTHER EVIDENCE"
        yield replace(again, work=work, accuracy=accuracy), replace(first, tool="its first run")


def start(bench):
    audit(bench, "run", "adult", "adult-run-0", "--no-cache")

    def best(*command):
        runs = bench.once(command, lambda: [bench.time(command) for _ in range(3)])
        return min(runs, key=lambda run: run.seconds)

    torch = replace(best(sys.executable, "-c", "import torch"), tool="`import torch`")
    for arguments in (["--help"], ["verify", "adult-run-0", "--trust", "key.pem"]):
        yield replace(best(AUDITKIT, *arguments), work=f"`auditkit {arguments[0]}`"), torch


def scale(bench):
    small, large = (bench.call("subjects:made_up", rows)[0][0] for rows in (100_000, 1_000_000))
    work = "A whole audit of 1,000,000 rows: `evaluate`"
    yield replace(large, work=work), replace(small, tool="itself on 100,000")


@contextmanager
def two_workers(folder):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    address = f"tcp://127.0.0.1:{port}"
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker = ["worker", address, "--nthreads", "1", "--no-nanny", *local]
    with ExitStack() as stack:
        for arguments in (["scheduler", "--port", str(port), *local], worker, worker):
            process = subprocess.Popen(
                ["env", "OMP_NUM_THREADS=1", sys.executable, "-P", "-m", "dask", *arguments],
                cwd=folder,
                stderr=subprocess.DEVNULL,
            )
            stack.callback(process.wait)
            stack.callback(process.kill)
        yield address


def cluster(bench):
    def measure():
        with two_workers(bench.folder) as address:
            bench.call("subjects:wait_for_workers", address)
            options = "--no-cache", "--cluster", address
            return [audit(bench, "check", "adult", out, *options) for out in ("new", "used")]

    alone = replace(audit(bench, "check", "adult", "alone", "--no-cache"), tool="no cluster")
    for state, timing in zip(("new", "used"), bench.once("cluster", measure), strict=True):
        yield replace(timing, work=f"Adult: `check --cluster`, two {state} workers"), alone


GROUPS = {
    "shap": partial(side_by_side, "sampled_shap", ["German Credit", "digits"]),
    "trees": partial(side_by_side, "tree_shap", ["Spambase"]),
    "lime": partial(side_by_side, "lime", ["German Credit", "digits"]),
    "prototypes": partial(side_by_side, "prototypes", ["USPS", "digits"]),
    "cases": partial(side_by_side, "cases", [(100_000, 64), (7_000, 150)]),
    "measures": partial(side_by_side, "measures", ["German Credit", "Diabetes 130"]),
    "kernels": partial(side_by_side, "kernels", [None]),
    "tabular": partial(whole_audit, subject="adult", title="XGBoost on Adult", repeats=3),
    "images": partial(whole_audit, subject="flowers", title="ResNet-18 on 800 photos", repeats=1),
    "cache": cache,
    "start": start,
    "scale": scale,
    "cluster": cluster,
    "slow": slow,
}
