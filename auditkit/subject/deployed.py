"""Read ``[data] predictions``: what the system in service said about each test case."""

import numpy as np
import pandas as pd

from auditkit.config import DataSpec
from auditkit.errors import InputError
from auditkit.subject.columns import MISSING_LOOKALIKES, Spellings, find_column, loose
from auditkit.subject.data import Deployed
from auditkit.subject.loaders import Source


def read_deployed(source: Source, spec: DataSpec, classes: Spellings) -> Deployed | None:
    """Decisions if every value names a class, or else probabilities. Blank cells are skipped."""
    if spec.predictions is None:
        return None
    where = f"{source.name}: the column {spec.predictions!r} in [data] predictions"
    codes, values = pd.factorize(
        source.frame[find_column(source, spec.predictions, "[data] predictions")]
    )
    texts = [str(value).strip() for value in values]
    renamed = {old.strip(): new for old, new in spec.labels.items()}
    named = pd.Series([classes.find(renamed.get(text, text)) for text in texts], dtype=float)
    blanks = MISSING_LOOKALIKES | set(map(loose, spec.missing))
    blank = named.isna().to_numpy() & np.array([loose(text) in blanks for text in texts], bool)
    if blank.all():
        raise InputError(f"{where} is empty")
    rows = np.flatnonzero(~np.append(blank, True)[codes])
    if named[~blank].notna().all():
        return Deployed(rows, decisions=named.to_numpy()[codes[rows]].astype(np.int64))
    numbers = pd.to_numeric(pd.Series(texts).str.replace(",", "."), errors="coerce")
    if not numbers[~blank].between(0, 1).all() or numbers[~blank].isin([0, 1]).all():
        odd = named.isna() & ~blank
        # Among probabilities, blame the value that is none.
        culprit = (odd & ~numbers.between(0, 1)) if numbers.between(0, 1, "neither").any() else odd
        raise InputError(
            f"{where} must hold either the model's classes or probabilities between 0 and 1, not "
            f"{texts[culprit.argmax()]!r}; [data] labels can rename decisions"
        )
    return Deployed(rows, probabilities=numbers.to_numpy(float)[codes[rows]])
