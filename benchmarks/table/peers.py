"""The evidence of a whole audit from other tools, at the sizes that our dossier records.

The model's outputs are computed once and shared, as a careful user would. No step gives intervals
or self-checks unless it says so. Each step yields its time under our method's name.
"""

import json
import re
import time
from copy import deepcopy
from pathlib import Path

import numpy as np
import pandas as pd

from table.methods import mmd_critic
from table.processes import Timing

BATCH = 8  # the fastest for a ResNet on two cores


class Record:
    def __init__(self, dossier):
        self.folder, self.started = Path(dossier), time.perf_counter()
        self.chosen = len(json.loads((self.folder / "scope.json").read_text())["chosen_cases"])

    def evidence(self, method):
        return json.loads((self.folder / "evidence" / f"{method}.json").read_text())

    def numbers(self, method, key):
        found = re.findall(r"\d[\d,]*", self.evidence(method)["procedure"][key])
        return [int(number.replace(",", "")) for number in found]

    def lap(self, method, tool):
        started, self.started = self.started, time.perf_counter()
        return Timing(method, tool, self.started - started)

    def prototypes(self, points, labels):
        evidence = self.evidence("prototypes")
        settings, gamma = evidence["settings"], evidence["metrics"]["gamma"]["value"]
        for label in np.unique(labels):
            candidates = points[labels == label][: settings["sample"]]
            mmd_critic(candidates, gamma, settings["per_class"], settings["criticisms"])
        return self.lap("prototypes", "mmd-critic")


def adult(dossier):
    import xgboost
    from lime.lime_tabular import LimeTabularExplainer
    from sklearn.preprocessing import OneHotEncoder, scale

    import measures_speed as usual

    mmd_critic(np.eye(4), 1, 1, 1)  # imports
    search_leaves(np.ones((9, 2)), 1)
    record, rng = Record(dossier), np.random.default_rng(0)
    booster = xgboost.Booster(model_file="adult/out/model.ubj")
    booster = booster[: booster.best_iteration + 1]
    train, test = (
        pd.read_csv(f"adult/out/{split}.csv", skipinitialspace=True, na_values="?", comment="|")
        for split in ("train", "test")
    )
    for table in (train, test):
        table["y"] = table.pop("income").str.startswith(">")
    columns, truth = booster.feature_names, test["y"].to_numpy()
    texts = train[columns].select_dtypes(exclude="number").astype("category").dtypes
    known, cases = (
        table[columns].astype(texts.to_dict()).apply(_codes).to_numpy() for table in (train, test)
    )
    risk = booster.inplace_predict(cases)
    yield record.lap("loading", "pandas")

    usual.with_scikit_learn(truth, risk)
    yield record.lap("performance", "scikit-learn")
    usual.with_fairlearn(truth, risk, test[["sex", "race"]])
    yield record.lap("subgroups", "Fairlearn")
    usual.with_scipy(train, test)
    yield record.lap("data", "SciPy")

    is_text = np.isin(columns, texts.index)
    sample = cases[: record.numbers("robustness", "Sample")[0]]
    booster.inplace_predict(sample + rng.normal(size=sample.shape) * ~is_text * 0.05)
    booster.inplace_predict(np.where(rng.random(sample.shape) < 0.1, np.nan, sample))
    yield record.lap("robustness", "NumPy")

    def matrix(rows):
        types = booster.feature_types
        return xgboost.DMatrix(rows, feature_names=columns, feature_types=types)

    # What TreeExplainer calls for XGBoost, without its import.
    explained = record.numbers("shap", "cases")[0] + record.chosen
    booster.predict(matrix(cases[:explained]), pred_contribs=True)
    yield record.lap("shap", "XGBoost")

    def predict(rows):
        second = booster.inplace_predict(np.where(rows < 0, np.nan, rows))
        return np.column_stack([1 - second, second])

    background = np.nan_to_num(known[: record.numbers("lime", "background")[0]], nan=-1)
    explainer = LimeTabularExplainer(background, categorical_features=np.flatnonzero(is_text))
    count, samples = record.numbers("lime", "cases")[0], record.numbers("lime", "neighbours")[0]
    for case, size in zip(cases, [samples] * count + [2 * samples] * record.chosen, strict=False):
        options = {"num_samples": size, "num_features": len(columns)}
        explainer.explain_instance(np.nan_to_num(case, nan=-1), predict, **options)
    yield record.lap("lime", "lime")

    queries = cases[: record.numbers("cases", "Looked up")[0]]
    search_leaves(
        booster.predict(matrix(np.vstack([queries, known])), pred_leaf=True), len(queries)
    )
    yield record.lap("cases", "faiss, on one-hot leaves")

    flags = OneHotEncoder(sparse_output=False).fit_transform(known[:, is_text])
    yield record.prototypes(np.hstack([scale(known[:, ~is_text]), flags]), train["y"].to_numpy())


def search_leaves(leaves, queries):
    """The first rows among the rest. Two rows differ in two bits for each tree that parts them."""
    import faiss

    parts = []
    for tree in np.ascontiguousarray(leaves.T, np.uint16):
        reached = np.bincount(tree) > 0
        parts.append(np.packbits(np.diag(reached)[:, reached], axis=1).take(tree, axis=0))
    bits = np.hstack(parts)
    faiss.knn_hamming(bits[:queries], bits[queries:], 5)


def _codes(column):
    is_text = isinstance(column.dtype, pd.CategoricalDtype)
    return column.cat.codes.where(column.notna()).astype(float) if is_text else column.astype(float)


def flowers(dossier):
    import timm
    import torch
    from captum.attr import KernelShap, Lime
    from safetensors.torch import load_model
    from sklearn import metrics
    from sklearn.decomposition import NMF
    from sklearn.neighbors import KNeighborsClassifier
    from torchvision import datasets, transforms
    from torchvision.transforms.v2 import functional as change

    mmd_critic(np.eye(4), 1, 1, 1)  # imports
    record, model = Record(dossier), timm.create_model("resnet18", num_classes=5)
    load_model(model, "flowers/net.safetensors")
    model = model.eval().to(memory_format=torch.channels_last)
    head, model.fc = model.fc, torch.nn.Identity()

    @torch.no_grad()
    def embed(pictures, network=model):
        return network(pictures.contiguous(memory_format=torch.channels_last))

    reading = transforms.Compose([transforms.Resize((224, 224)), transforms.ToTensor()])
    train, test = (datasets.ImageFolder(f"flowers/{s}", reading) for s in ("train", "test"))
    maps = []
    with model.layer4.register_forward_hook(lambda _, __, output: maps.append(output)):
        known, cases = (
            torch.cat([embed(batch) for batch, _ in torch.utils.data.DataLoader(split, BATCH)])
            for split in (train, test)
        )
    yield record.lap("loading", "torchvision")

    probabilities = head(cases).detach().softmax(1).numpy()
    metrics.classification_report(test.targets, probabilities.argmax(1))
    metrics.roc_auc_score(test.targets, probabilities, multi_class="ovr")
    yield record.lap("performance", "scikit-learn")

    sample = torch.utils.data.Subset(test, range(record.numbers("robustness", "Sample")[0]))
    for batch, _ in torch.utils.data.DataLoader(sample, BATCH):
        embed(change.gaussian_noise(batch, sigma=0.02))
        embed(change.gaussian_blur(batch, 5, 1.0))
        embed(change.adjust_contrast(batch, 0.8))
        embed(change.jpeg((batch * 255).byte(), 75) / 255)
    yield record.lap("robustness", "torchvision")

    # The last explanation is the randomisation check: one decision again, under scrambled weights.
    scrambled = deepcopy(model).requires_grad_(False)
    for weights in scrambled.parameters():
        weights *= torch.randn_like(weights).sign()
    for method, explainer in {"shap": KernelShap, "lime": Lime}.items():
        count, grid = sum(record.numbers(method, "cases")[:2]), record.numbers(method, "parts")[0]
        band = torch.arange(224) * grid // 224
        for at, network in enumerate([model] * count + [scrambled]):
            explainer(lambda pictures, n=network: head(embed(pictures, n))).attribute(
                test[at][0][None],
                target=0,
                feature_mask=(band[:, None] * grid + band)[None, None],
                n_samples=record.numbers(method, "model runs")[0] // count,
                perturbations_per_eval=BATCH,
            )
        yield record.lap(method, "Captum")

    # Patterns in some pictures' patches; in others, found again and taken out one by one.
    searched, measured = record.numbers("tcav", "Discovery")[1:3]
    patches = torch.cat(maps).movedim(1, 3).flatten(1, 2)
    first, second = patches[:searched].flatten(0, 1), patches[-measured:].flatten(0, 1)
    factors, _ = (NMF(10, init="random", max_iter=60).fit(p.numpy()) for p in (first, second))
    strengths = torch.tensor(factors.transform(second.numpy())).view(measured, -1, 10).mean(1)
    for strength, part in zip(strengths.T, torch.tensor(factors.components_), strict=True):
        head(cases[-measured:] - strength[:, None] * part)
    yield record.lap("tcav", "scikit-learn's NMF")

    KNeighborsClassifier(metric="cosine").fit(known, train.targets).predict(cases)
    yield record.lap("cases", "scikit-learn")
    yield record.prototypes(known.double().numpy(), np.array(train.targets))

    from influence_speed import kronfluence

    record.lap("imports", "")
    labelled = [(x, torch.tensor(s.targets)) for x, s in ((known, train), (cases, test))]
    kronfluence(torch.nn.Sequential(head), *labelled)
    yield record.lap("influence", "kronfluence, on the head")
