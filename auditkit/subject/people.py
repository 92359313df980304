"""Tell which cases belong to one person, however each file writes that person's number."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from auditkit.config import DataSpec
from auditkit.errors import InputError
from auditkit.subject.arrays import Indices
from auditkit.subject.columns import MISSING_LOOKALIKES, loose
from auditkit.subject.data import Dataset
from auditkit.subject.loaders import Source


def number_people(sources: Sequence[Source], spec: DataSpec) -> list[Indices]:
    """Number the people across all splits. A case without a person stands alone."""
    if spec.person is None:
        return []
    columns = [pd.factorize(source.frame[spec.person]) for source in sources]
    names = [
        _names(pd.Series(values), source.name, spec)
        for source, (_, values) in zip(sources, columns, strict=True)
    ]
    # A spreadsheet drops leading zeros, and an export may change the letter case. But a file that
    # has both spellings shows that they are two people.
    keys = [each.str.casefold().str.replace(r"^0+(\d+)$", r"\1", regex=True) for each in names]
    distinct = [key[~each.duplicated()] for each, key in zip(names, keys, strict=True)]
    shared = pd.concat([key[key.duplicated()] for key in distinct])
    person, people = pd.factorize(pd.concat(keys).mask(lambda k: k.isin(shared), pd.concat(names)))
    by_split = np.split(person, np.cumsum([len(each) for each in names[:-1]], dtype=int))
    codes = np.concatenate(
        [np.append(own, -1)[cells] for own, (cells, _) in zip(by_split, columns, strict=True)]
    )
    codes[codes < 0] = len(people) + np.arange((codes < 0).sum())
    return np.split(codes, np.cumsum([len(cells) for cells, _ in columns[:-1]], dtype=int))


def lacks_person(data: Dataset, spec: DataSpec) -> NDArray[np.bool_]:
    """For each case, whether `[data] person` is unset or blank."""
    if spec.person is None:
        return np.ones(len(data), bool)
    cells, values = pd.factorize(data.table[spec.person])
    blank = _names(pd.Series(values), data.identity.source, spec).isna()
    return np.asarray(np.append(blank, True)[cells])


def _names(values: pd.Series, source: str, spec: DataSpec) -> pd.Series:
    """One blank cell turns a column of whole numbers into decimals, as in ``1000.0``."""
    names = values.astype("string").str.strip()
    rounded = names[names.str.fullmatch(r"\d[.,]\d+[eE]\+\d+")]
    if len(rounded):
        raise InputError(
            f"{source}: {spec.person!r} holds {rounded.iloc[0]!r}, a long number that has lost "
            "digits, so people cannot be told apart; export that column as text"
        )
    names = names.str.replace(r"^(-?\d+)[.,]0{1,2}$", r"\1", regex=True)
    return names.mask(names.str.casefold().isin([*MISSING_LOOKALIKES, *map(loose, spec.missing)]))
