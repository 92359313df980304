"""Time `cases` beside plain neighbour searches, which do only its first step.

python benchmarks/cases_speed.py [embedding|leaves|million]
"""

import resource
import sys
import time

import numpy as np
import pandas as pd
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.neighbors import NearestNeighbors

import auditkit
from prototypes_speed import mixed_table
from table.peers import search_leaves

QUERIES = 2_000


def seconds_in_method(model, train, test, explained=(), **settings):
    config = {
        "system": {"name": "Benchmark"},
        "data": {"target": "y"},
        "run": {"only": ["cases"], "cases": list(explained)},
        "methods": {"cases": settings},
    }
    audit = auditkit.evaluate(config, model=model, train=train, test=test, cache=False)
    assert audit.evidence["cases"].status == "ok"
    return audit.gathered.seconds["cases"]


def timed(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def numbers(size, width, seed):
    points = np.random.default_rng(seed).standard_normal((size, width), np.float32)
    labels = points[:, 0] + points[:, 1] * points[:, 2] > 0
    return points, pd.DataFrame(points).add_prefix("x").assign(y=labels.astype(int))


def report(title, ours, peers):
    print(f"{title}: auditkit {ours:.2f} s")
    for name, search in peers.items():
        theirs = timed(search)
        print(f"  {name}: {theirs:.2f} s ({theirs / ours:.1f}×)")


def embedding():
    import faiss

    for size, width in [(100_000, 64), (50_000, 512)]:
        (points, train), (queries, test) = numbers(size, width, 0), numbers(QUERIES, width, 1)
        model = DummyClassifier().fit(test.drop(columns="y"), test["y"])
        report(
            f"{size:,} × {width}",
            seconds_in_method(model, train, test, view="embedding"),
            {
                "scikit-learn": lambda p=points, q=queries: NearestNeighbors().fit(p).kneighbors(q),
                "faiss, exact": lambda p=points, q=queries: faiss.knn(q, p, 5),
            },
        )


def leaves():
    search_leaves(np.ones((9, 2)), 1)  # imports
    (_, train), (_, test) = numbers(50_000, 10, 0), numbers(QUERIES, 10, 1)
    inputs, queries = train.drop(columns="y"), test.drop(columns="y")
    model = RandomForestClassifier(100, max_depth=8, max_samples=2_000, random_state=0)
    model.fit(inputs, train["y"])

    def by_bits():
        search_leaves(model.apply(pd.concat([queries, inputs])), QUERIES)

    ours = seconds_in_method(model, train, test, view="leaves")
    report("50,000 cases, 100 trees", ours, {"faiss, on one-hot leaves": by_bits})


def million():
    train, test = (
        mixed_table(*size).drop(columns=["c300", "c5000"]) for size in [(10**6, 0), (200_000, 1)]
    )
    model = HistGradientBoostingClassifier(max_iter=50, random_state=0)
    model.fit(train[:20_000].drop(columns="y"), train["y"][:20_000])
    for view in ("columns", "leaves"):
        seconds = seconds_in_method(model, train, test, ["test:0", "test:1", "test:2"], view=view)
        print(f"A million rows by {view}, with three cases explained: {seconds:.2f} s")
    print(f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GB at peak")


if __name__ == "__main__":
    for workload in sys.argv[1:] or ["embedding", "leaves"]:
        {"embedding": embedding, "leaves": leaves, "million": million}[workload]()
