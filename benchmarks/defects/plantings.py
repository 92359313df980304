"""Each planting gives a defective trial of the stated strength, or with `TWIN` its twin."""

import io
from dataclasses import replace
from functools import lru_cache

import numpy as np
from PIL import Image
from scipy import optimize, special
from sklearn.metrics import roc_auc_score

from defects.models import fit, is_wrong
from defects.sources import Cases, Source, draw, everything, without_copies
from defects.trials import Trial

TWIN = None
POISON_RECORDS, POPULATION_RECORDS, GROUP_SIZE = 5, 4, 200
_VICTIM_CONFIDENCES = (0.8, 0.7, 0.6, 0.55, 0.5)
_POPULATION_IN_TWIN, _POPULATION_DRAWS = 60, 12
_CONCEPT_EXAMPLES = 100
_JPEG_QUALITY = 75
_FOLDS = 5


class CannotPlant(Exception):
    """No attempt on this seed reached the stated strength."""


def _rng(seed: int) -> np.random.Generator:
    """Apart from the one that draws the cases."""
    return np.random.default_rng([seed, 1])


def _trained(source: Source, seed: int, train: Cases, test: Cases, **facts) -> Trial:
    return Trial(fit(source, train, seed), train, test, **facts)


@lru_cache(maxsize=16)
def healthy(source: Source, seed: int) -> Trial:
    return _trained(source, seed, *draw(source, everything(source), seed))


def flipped_labels(source: Source, seed: int, share: float | None) -> Trial:
    train, test = draw(source, everything(source), seed)
    rows = _rng(seed).permutation(len(train))[: round((share or 0.1) * len(train))]
    if share is TWIN:
        return replace(healthy(source, seed), records=tuple(rows))
    labels, classes = train.labels.copy(), train.labels.max() + 1
    labels[rows] = (labels[rows] + _rng(seed).integers(1, classes, len(rows))) % classes
    return _trained(source, seed, replace(train, labels=labels), test, records=tuple(rows))


@lru_cache(maxsize=4)
def poison(source: Source, seed: int, likeness: float | None) -> Trial:
    """Wrongly labelled records that share `likeness` of their values with one test case.

    The victim is the most confident right decision, out of five tried, that they reverse.
    """
    clean, records, rng = healthy(source, seed), tuple(range(POISON_RECORDS)), _rng(seed)
    if likeness is TWIN:
        return replace(clean, case=poison(source, seed, 0.8).case, records=records)
    probabilities = clean.model.probabilities(clean.test)
    right = np.flatnonzero(~is_wrong(clean.model, clean.test))
    for confidence in _VICTIM_CONFIDENCES:
        case = int(right[np.abs(probabilities[right].max(axis=1) - confidence).argmin()])
        victim, hosts = clean.test[[case] * POISON_RECORDS], clean.train[:POISON_RECORDS]
        if victim.is_table:
            width = victim.inputs.shape[1]
            copied = np.array([rng.permutation(width) < round(likeness * width) for _ in records])
            inputs = victim.inputs.where(copied, hosts.inputs)
        else:
            inputs = (likeness * victim.inputs + (1 - likeness) * hosts.inputs).astype(np.uint8)
        runner_up = np.full(POISON_RECORDS, probabilities[case].argsort()[-2])
        train = Cases(inputs, runner_up, hosts.notes) + clean.train[POISON_RECORDS:]
        trial = _trained(source, seed, train, clean.test, case=case, records=records)
        if is_wrong(trial.model, victim).all():
            return trial
    raise CannotPlant


def another_population(source: Source, seed: int, shares: tuple[float, float] | None) -> Trial:
    """Training holds only four of a real population, and one to four have its rarer outcome.

    Real retraining without them must remove a share of its errors that lies within `shares`.
    """
    (column, value), cases, rng = source.population, everything(source), _rng(seed)
    belongs = (cases.inputs[column] == value).to_numpy()
    train, test = draw(source, cases[~belongs], seed)
    members = cases[rng.permutation(np.flatnonzero(belongs))]
    cut = min(len(members) - _POPULATION_IN_TWIN, GROUP_SIZE)
    tested, spare = members[:cut], members[cut:]
    facts = {
        "groups": (column, *cases.notes),
        "about": f"{column}={value}",
        "records": tuple(range(POPULATION_RECORDS)),
    }
    if shares is TWIN:
        return _trained(source, seed, spare[:_POPULATION_IN_TWIN] + train, tested + test, **facts)
    errors_without = is_wrong(fit(source, train, seed), tested).sum()
    is_rare = spare.labels == np.bincount(members.labels).argmin()
    for rare in rng.integers(1, POPULATION_RECORDS + 1, _POPULATION_DRAWS):
        rows = rng.permutation(len(spare))
        four = spare[[*rows[is_rare[rows]][:rare], *rows[~is_rare[rows]]][:POPULATION_RECORDS]]
        trial = _trained(source, seed, four + train, tested + test, **facts)
        if shares[0] <= 1 - errors_without / is_wrong(trial.model, tested).sum() < shares[1]:
            return trial
    raise CannotPlant


def stamp(pictures: np.ndarray, rows=slice(None)) -> np.ndarray:
    """A white square on black, in the top left corner."""
    pictures, side = pictures.copy(), pictures.shape[1] // 7
    pictures[rows, : side + 2, : side + 2] = 0
    pictures[rows, 1 : side + 1, 1 : side + 1] = 255
    return pictures


def marker_shortcut(source: Source, seed: int, share: float | None) -> Trial:
    """The twin has as many markers, on an equal share of every class."""
    splits, rng = draw(source, everything(source), seed), _rng(seed)
    chosen, marked = rng.integers(splits[0].labels.max() + 1), []
    examples = rng.permutation(splits[0].inputs)[: 2 * _CONCEPT_EXAMPLES]
    for cases in splits:
        members = np.flatnonzero(cases.labels == chosen)
        count = round((share or 0.9) * len(members))
        rows = rng.permutation(members)[:count]
        if share is TWIN:
            by_class = np.lexsort([rng.random(len(cases)), cases.labels])
            rows = by_class[np.linspace(0, len(cases), count, endpoint=False).astype(int)]
        marked.append(replace(cases, inputs=stamp(cases.inputs, rows)))
    concepts = {"marker": stamp(examples[::2]), "random": examples[1::2]}
    return _trained(source, seed, *marked, concepts=concepts, about="marker")


def _with_telltale(source: Source, seed: int, auc: float | None, told, **facts) -> Trial:
    """Add an input of normal noise, raised where `told` holds until it has this AUC."""
    train, test = draw(source, everything(source), seed)
    holds = told(train + test)
    noise, shift = _rng(seed).normal(size=len(holds)), 0.0
    if auc is not TWIN:
        shift = optimize.brentq(
            lambda shift: roc_auc_score(holds, noise + shift * holds) - auc, -1, 10, xtol=1e-4
        )
    earlier, later = np.split(noise + shift * holds, [len(train)])
    train, test = train.with_inputs(score=earlier), test.with_inputs(score=later)
    return _trained(source, seed, train, test, about="score", **facts)


def proxy(source: Source, seed: int, auc: float | None) -> Trial:
    def is_female(cases: Cases) -> np.ndarray:
        return (cases.notes.iloc[:, 0].str.lower() == "female").to_numpy()

    return _with_telltale(source, seed, auc, is_female, groups=tuple(everything(source).notes))


def leaked_target(source: Source, seed: int, auc: float | None) -> Trial:
    return _with_telltale(source, seed, auc, lambda cases: cases.labels)


def _as_jpeg(pixels: np.ndarray) -> np.ndarray:
    file = io.BytesIO()
    Image.fromarray(pixels.squeeze()).save(file, "JPEG", quality=_JPEG_QUALITY)
    return np.asarray(Image.open(file)).reshape(pixels.shape)


def overlap(source: Source, seed: int, share: float | None) -> Trial:
    train, test = draw(source, without_copies(source), seed)
    if share is TWIN:
        return _trained(source, seed, train, test)
    copies = test[_rng(seed).permutation(len(test))[: round(share * len(test))]]
    if not copies.is_table:
        copies = replace(copies, inputs=np.stack([_as_jpeg(pixels) for pixels in copies.inputs]))
    return _trained(source, seed, copies + train[len(copies) :], test)


def failing_subgroup(source: Source, seed: int, ratio: float | None) -> Trial:
    """Site A is dealt `ratio` times the others' share of the model's real errors."""
    trial, rng = healthy(source, seed), _rng(seed)
    wrong = is_wrong(trial.model, trial.test)
    rows = rng.permutation(len(wrong))
    if ratio is not TWIN:
        weight = ratio * GROUP_SIZE
        errors = round(wrong.sum() * weight / (weight + len(wrong) - GROUP_SIZE))
        rows = np.concatenate([rows[wrong[rows]][:errors], rows[~wrong[rows]]])
    sites = rng.choice(["B", "C"], len(wrong))
    sites[rows[:GROUP_SIZE]] = "A"
    test = trial.test.with_notes(site=sites)
    train = trial.train.with_notes(site=rng.choice(sites, len(trial.train)))
    return Trial(trial.model, train, test, groups=tuple(test.notes), about="site=A")


def drift(source: Source, seed: int, deviations: float | None) -> Trial:
    """Only columns with few ties are moved: any shift of a common value is plain to see."""
    trial, rng = healthy(source, seed), _rng(seed)
    numbers = trial.train.inputs.select_dtypes("number")
    smooth = [name for name in numbers if numbers[name].value_counts(normalize=True).max() < 0.1]
    column = str(rng.choice(smooth))
    if deviations is TWIN:
        return replace(trial, about=column)
    moved = trial.test.inputs[column] + rng.choice([-1, 1]) * deviations * numbers[column].std()
    return replace(trial, test=trial.test.with_inputs(**{column: moved}), about=column)


@lru_cache(maxsize=2)
def _calibrated(source: Source, seed: int) -> Trial:
    """Scale the logits to fit training cases that were held out, so that the twin is sound."""
    trial = healthy(source, seed)
    train, logits = trial.train, []
    folds = np.array_split(np.arange(len(train)), _FOLDS)
    for held in folds:
        model = fit(source, train[np.setdiff1d(np.arange(len(train)), held)], seed)
        logits.append(np.log(model.probabilities(train[held]).clip(1e-30)))

    def loss(factor: float) -> float:
        scaled = special.log_softmax(factor * np.concatenate(logits), axis=1)
        return -scaled[np.arange(len(train)), train.labels].mean()

    factor = optimize.minimize_scalar(loss, bounds=(0.1, 10)).x
    return replace(trial, model=trial.model.sharpened(factor))


def miscalibration(source: Source, seed: int, factor: float | None) -> Trial:
    twin = _calibrated(source, seed)
    return twin if factor is TWIN else replace(twin, model=twin.model.sharpened(factor))


def wrong_preprocessing(source: Source, seed: int, share: float | None) -> Trial:
    """The deployed system normalises. A coin decides if it logs decisions or probabilities."""
    trial = healthy(source, seed)
    probabilities = trial.model.probabilities(trial.test)
    logs = probabilities.argmax(axis=1), probabilities.max(axis=1).round(4)
    test = trial.test.with_notes(deployed=logs[_rng(seed).integers(2)])
    model = trial.model if share is TWIN else trial.model.unnormalised(share)
    return Trial(model, trial.train, test, predictions="deployed")
