"""One method on one workload: the peer's side if `theirs` is None, and otherwise ours.

The workloads and peers are those of the scripts one folder up. † marks a shape not tuned on.
"""

import os
import runpy
import tempfile
from pathlib import Path

import numpy as np

from table.processes import BENCHMARKS, Timing, timed


def _marked(name):
    return name + " †" * name.startswith("digits")


def _difference(values, theirs):
    """Relative to the largest value."""
    return f"differ by {np.abs(values - np.array(theirs)).max() / np.abs(values).max():.0e}"


def sampled_shap(name, theirs):
    import shap_speed
    from attribution_subjects import subjects

    [subject] = subjects(background=100, cases=4, names=[name])
    work = f"`shap`, black box, one decision: {_marked(subject.name)}"
    if theirs is None:
        seconds, values = shap_speed.kernel_explainer(subject, l1_reg=0)
        yield Timing(work, "KernelExplainer", seconds, values=values.tolist())
        return
    truth = subject.explain(shap_speed.Shap(), samples=400_000)[1]

    def error(values):
        return np.linalg.norm(values - truth) / np.linalg.norm(truth)

    for budget in shap_speed.BUDGETS:
        seconds, values = subject.explain(shap_speed.Shap(), samples=budget)
        if error(values) <= error(theirs[0].values):
            break
    accuracy = f"error {error(values):.1%}, its {error(theirs[0].values):.1%}"
    yield Timing(work, "auditkit", seconds, accuracy)


def tree_shap(name, theirs):
    import trees_speed as trees

    inputs, labels = next(table for title, *table in trees.tables() if title == name)
    inputs.columns = [f"x{at}" for at in range(inputs.shape[1])]
    config = {"system": {"name": "Trees"}, "data": {"test": str(trees.DATA / "spambase.csv")}}
    loaders = trees.open_loaders(config)
    for at, (model, count) in enumerate([trees.MODELS[1], trees.MODELS[4]]):
        model.fit(inputs, trees.pd.factorize(labels, sort=True)[0])
        work = f"`shap`, {type(model).__name__}: {count:,} cases of {name}"
        if theirs is None:
            trees.theirs(model, inputs[:1])  # imports
            seconds, values = timed(trees.theirs, model, inputs[:count])
            yield Timing(work, "TreeExplainer", seconds, values=values.tolist())
        else:
            trees.ours(loaders, model, inputs[:1])
            seconds, (values, _) = timed(trees.ours, loaders, model, inputs[:count])
            yield Timing(work, "auditkit", seconds, _difference(values, theirs[at].values))


def lime(name, theirs):
    import lime_speed
    from attribution_subjects import subjects

    [subject] = subjects(background=2_000, cases=50, names=[name])
    work = f"`lime`, one decision: {_marked(subject.name)}"
    if theirs is None:
        yield Timing(work, "lime", lime_speed.lime_package(subject)[0])
    else:
        seconds = subject.explain(lime_speed.Lime(), samples=lime_speed.SAMPLES)[0]
        yield Timing(work, "auditkit", seconds, f"{lime_speed.SAMPLES:,} samples each")


def mmd_critic(points, gamma, prototypes, criticisms):
    from mmd_critic import MMDCritic
    from mmd_critic.kernels import RBFKernel

    critic = MMDCritic(points, RBFKernel(sigma=(2 * gamma) ** -0.5))
    critic.select_criticisms(criticisms, critic.select_prototypes(prototypes)[0])


def prototypes(name, theirs):
    import pandas as pd
    from sklearn.datasets import load_digits

    if name == "USPS":
        data = np.load(Path(os.environ["AUDITKIT_DATA"]) / "usps.npz")
        splits = [(2 * data[f"{split}_x"] - 1, data[f"{split}_y"]) for split in ("train", "test")]
        total, gamma = 410, 0.026
    else:
        points, labels = load_digits(return_X_y=True)
        splits = [(points[rows] / 8 - 1, labels[rows]) for rows in (np.s_[300:], np.s_[:300])]
        total, gamma = 100, 0.05
    work = f"`prototypes`: {total} of {len(splits[0][0]):,} from {_marked(name)}"
    if theirs is None:
        mmd_critic(splits[0][0][:20], gamma, 2, 2)  # imports
        yield Timing(work, "mmd-critic", timed(mmd_critic, splits[0][0], gamma, total, 20)[0])
        return
    from prototypes_speed import timed_audit

    train, test = (pd.DataFrame(x).add_prefix("x").assign(y=y) for x, y in splits)
    settings = {"space": "embedding", "gamma": gamma, "total": total, "criticisms": 2}
    timed_audit(train[:500], test[:100], **settings | {"total": 20})
    yield Timing(work, "auditkit", timed_audit(train, test, **settings)[1])


def cases(shape, theirs):
    import cases_speed as search

    (points, train), (queries, test) = (
        search.numbers(size, shape[1], seed) for seed, size in enumerate([shape[0], search.QUERIES])
    )
    work = f"`cases`: {search.QUERIES:,} among {shape[0]:,} × {shape[1]}"
    work += " †" * (shape != (100_000, 64))
    if theirs is None:
        import faiss

        peers = {
            "scikit-learn": lambda: search.NearestNeighbors().fit(points).kneighbors(queries),
            "faiss": lambda: faiss.knn(queries, points, 5),
        }
        seconds, tool = min((timed(peer)[0], tool) for tool, peer in [*peers.items()] * 2)
        yield Timing(work, f"{tool}, search only", seconds)
        return
    model = search.DummyClassifier().fit(test.drop(columns="y"), test["y"])
    runs = [search.seconds_in_method(model, train, test, view="embedding") for _ in range(2)]
    yield Timing(work, "auditkit", min(runs))


def measures(name, theirs):
    import measures_speed as usual

    inputs, labels, groups = next(table for title, *table in usual.tables() if title == name)
    train, test = usual.train_test_split(inputs.assign(y=labels), test_size=0.3, random_state=0)
    model = usual.fit(train.drop(columns="y")[:10_000], train["y"][:10_000])
    truth, risk = test["y"].to_numpy(), model.predict_proba(test)[:, 1]
    peers = {
        "performance": ("scikit-learn, no intervals", usual.with_scikit_learn, truth, risk),
        "subgroups": ("Fairlearn, no tests", usual.with_fairlearn, truth, risk, test[groups]),
        "data": ("SciPy, no leaks or near copies", usual.with_scipy, train, test),
    }
    if theirs is None:
        for method, (tool, *call) in peers.items():
            yield Timing(method, tool, min(timed(*call)[0] for _ in range(2)))
        return
    config, subject = {"data": {"target": "y", "groups": groups}}, {"train": train, "test": test}
    runs = [usual.fresh_audit(list(peers), config, model=model, **subject) for _ in range(2)]
    for method in peers:
        seconds = min(run.gathered.seconds[method] for run in runs)
        yield Timing(f"`{method}`: {name}", "auditkit", seconds)


def kernels(_, theirs):
    import torch

    script = runpy.run_path(str(BENCHMARKS / "kernels_speed.py"))
    torch.manual_seed(0)
    distances, curvature, best = map(script.get, ("distance_case", "curvature_case", "best_time"))
    shapes = {
        "`protopnet` similarity: 64 × 49 patches, 2,048 prototypes": distances(64, 128, 49, 2048),
        "`protopnet` similarity: 5 × 169 patches, 310 prototypes †": distances(5, 96, 169, 310),
        "`influence`, 32 Hessian products: head of 11,000 × 210 †": curvature(11_000, (210, 7), 32),
    }
    for at, (work, case) in enumerate(shapes.items()):
        if theirs is None:
            runs = [(*best(call), tool) for tool, calls in case.rivals.items() for call in calls]
            values, seconds, tool = min(runs, key=lambda run: run[1])
            yield Timing(work, tool, seconds, values=values.tolist())
        else:
            values, seconds = best(case.ours)
            yield Timing(work, "auditkit", seconds, _difference(values.numpy(), theirs[at].values))


def tcav(name, theirs):
    import tcav_speed

    with tempfile.TemporaryDirectory() as folder:
        tcav_speed.lay_out(Path(folder))
        os.chdir(folder)
        seconds, scores = (tcav_speed.with_auditkit if theirs else tcav_speed.with_captum)()
    stripes = f"{'stripes score' if theirs else 'its'} {scores['striped'][1]:.2f}"
    yield Timing(f"`tcav`: {name}, 3 concepts, 3 layers", "Captum", seconds, stripes)


def influence(kind, theirs):
    import influence_speed as scoring

    data = Path("/usr/share/datasets/fashion-mnist")
    train = scoring.read(data, "train", scoring.CASES)
    test = scoring.read(data, "t10k", scoring.QUERIES)
    score_all = scoring.ours if theirs else scoring.kronfluence
    score_all(scoring.build(kind), [part[:100] for part in train], test)  # imports
    model = scoring.trained(kind, *train, 0, Path(f"{kind}.pt"))
    seconds = timed(score_all, model, train, test)[0]
    yield Timing(f"`influence`, all layers: Fashion-MNIST, {kind.upper()}", "kronfluence", seconds)
