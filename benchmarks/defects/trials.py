"""One model with its data, and how it is handed to the audit."""

from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

import auditkit
from defects.models import Model
from defects.sources import Cases


@dataclass(frozen=True, eq=False)
class Trial:
    model: Model
    train: Cases
    test: Cases

    # All that the audit is told.
    groups: tuple[str, ...] = ()
    case: int | None = None
    predictions: str | None = None
    concepts: dict[str, np.ndarray] = field(default_factory=dict)
    """Pictures with the `marker`, and `random` ones."""

    # What only the judge knows.
    records: tuple[int, ...] = ()
    """The planted training rows. In a twin, the rows that stand in their place."""
    about: str | None = None
    """The column, group or concept that a finding must name."""


def audit(trial: Trial, only: str | None = None, **settings) -> auditkit.Audit:
    """The default audit, or `only` one method with these settings."""
    config = {
        "system": {"name": "Planted defect"},
        "model": trial.model.spec,
        "data": {"groups": list(trial.groups), "predictions": trial.predictions},
        "run": {} if trial.case is None else {"cases": [f"test:{trial.case}"]},
        "methods": {},
    }
    if only:
        config["run"]["only"], config["methods"][only] = [only], settings
    with TemporaryDirectory() as scratch:
        folder, given = Path(scratch), {}
        for split, cases in (("train", trial.train), ("test", trial.test)):
            notes = cases.notes.assign(label=cases.labels)
            if cases.is_table:
                given[split] = cases.inputs.join(notes)
                config["data"]["target"] = "label"
            elif trial.groups or trial.predictions:
                table = folder / f"{split}.csv"
                notes.assign(path=_save(cases.inputs, folder / split)).to_csv(table, index=False)
                config["data"] |= {split: str(table), "image": "path", "target": "label"}
            else:
                given[split] = (cases.inputs, cases.labels)
        for name, pictures in trial.concepts.items():
            _save(pictures, folder / name)
        if trial.concepts:
            concepts = {"marker": str(folder / "marker")}
            tcav = {"concepts": concepts, "random": str(folder / "random"), "forbidden": ["marker"]}
            config["methods"]["tcav"] = tcav
        return auditkit.evaluate(config, model=trial.model.audited, **given)


def _save(pictures: np.ndarray, folder: Path) -> list[str]:
    folder.mkdir()
    for row, pixels in enumerate(pictures):
        Image.fromarray(pixels.squeeze()).save(folder / f"{row:04}.bmp")
    return [f"{folder.name}/{row:04}.bmp" for row in range(len(pictures))]
