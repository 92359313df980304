"""Each group yields pairs of timings: ours, and what it is measured against."""

import json
import socket
import subprocess
import sys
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


def against_peers(bench, subject, title, ours):
    """Both whole processes, and then each method within them."""
    steps, whole = bench.call(f"peers:{subject}", f"{subject}-dossier")
    yield replace(ours, work=f"{title}: `auditkit run`"), replace(whole, tool="all peers")
    seconds = manifest(bench, f"{subject}-dossier")["seconds"]
    for step in steps:
        if step.work in seconds:
            yield replace(ours, work=f"– its `{step.work}`", seconds=seconds[step.work]), step


def tabular(bench):
    title = "**Whole audit**, XGBoost on Adult"
    ours = audit(bench, "run", "adult", "adult-dossier", "--no-cache")
    steps = bench.call("peers:adult", "adult-dossier")[0]
    total = replace(steps[0], tool="all peers", seconds=sum(step.seconds for step in steps))
    yield (
        replace(bench.call("subjects:evaluate", "adult")[0][0], work=f"{title}: `evaluate`"),
        total,
    )
    yield from against_peers(bench, "adult", title, ours)


def flowers(bench, out):
    """The first run finds an empty cache and fills it, so it serves two groups."""
    return audit(bench, "run", "flowers", out, AUDITKIT_CACHE_MB="2048")


def images(bench):
    ours = flowers(bench, "flowers-dossier")
    yield from against_peers(bench, "flowers", "**Whole audit**, ResNet-18 on 800 photos", ours)


def cache(bench):
    first, again = flowers(bench, "flowers-dossier"), flowers(bench, "flowers-again")
    same = all(
        evidence(bench, "flowers-dossier", name) == evidence(bench, "flowers-again", name)
        for name in manifest(bench, "flowers-dossier")["seconds"]
    )
    work = "The image audit again, from the cache"
    accuracy = "same evidence" if same else "OTHER EVIDENCE"
    yield replace(again, work=work, accuracy=accuracy), replace(first, tool="its first run")


def start(bench):
    audit(bench, "run", "adult", "adult-dossier", "--no-cache")

    def best(*command):
        runs = bench.once(command, lambda: [bench.time(command) for _ in range(3)])
        return min(runs, key=lambda run: run.seconds)

    torch = replace(best(sys.executable, "-c", "import torch"), tool="`import torch`")
    for arguments in (["--help"], ["verify", "adult-dossier", "--trust", "key.pem"]):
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
    "tabular": tabular,
    "images": images,
    "cache": cache,
    "start": start,
    "scale": scale,
    "cluster": cluster,
    "slow": slow,
}
