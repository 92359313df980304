"""Give a table's columns the types and spellings that the model was trained on."""

import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from auditkit.config import DataSpec
from auditkit.errors import InputError, listing, suggestion
from auditkit.subject.loaders import Source
from auditkit.subject.model import Column

# In a column of numbers these can only mean "missing". Among categories they may be real values.
MISSING_LOOKALIKES = frozenset(
    {"", "?", "na", "n/a", "#n/a", "<na>", "nan", "none", "null", "#na", "-nan"}
)
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--")
_BOOLEANS = {"true": True, "false": False}


class UnknownMarker(InputError):
    """A value looks like "missing", and the model does not know it as a category."""

    def __init__(self, source: str, column: object, value: str) -> None:
        super().__init__(
            f"{source}: the model was not trained on {value!r} as a category of {column!r}; "
            f'if it means that there is no value, set [data] missing = ["{value}"]'
        )
        self.value = value


def loose(value: object) -> str:
    """A spelling that ignores letter case, spacing, curly quotes and how accents are encoded."""
    plain = unicodedata.normalize("NFKC", " ".join(str(value).split()))
    return plain.translate(_TYPOGRAPHY).casefold()


def find_column(source: Source, name: str, wanted_by: str) -> str:
    """The source's own spelling of a column name."""
    if name in source.frame.columns:
        return name
    alike = [column for column in source.frame.columns if loose(column) == loose(name)]
    if len(alike) != 1:
        hint = suggestion(name, map(str, source.frame.columns))
        raise InputError(f"{source.name} has no column {name!r}, which {wanted_by} needs; {hint}")
    return str(alike[0])


class Spellings:
    """Recognises known values in another type, letter case or spacing: 1, "1.0", " Bad"."""

    def __init__(self, known: Iterable[Any], decimal: str = ".") -> None:
        self.decimal = decimal
        known = list(known)
        self.exact = {value: index for index, value in enumerate(known) if isinstance(value, str)}
        self.alike: dict[object, list[int]] = {}
        for index, value in enumerate(known):
            self.alike.setdefault(loose(value), []).append(index)
            if not isinstance(value, str) and not pd.isna(value):
                self.alike.setdefault(value, []).append(index)

    def find(self, value: Any) -> int | None:
        """The position of the one known value that this spells, if there is one."""
        if value in self.exact:
            return self.exact[value]
        number = _BOOLEANS.get(loose(value), _number(loose(value), self.decimal))
        whole = str(int(number)) if number is not None and float(number).is_integer() else None
        # "007" is not the category "7", but 7.0 is how a spreadsheet may write it.
        keys = [loose(value), number, whole if self.decimal in str(value) else None]
        for key in keys:
            if key is not None and len(matches := self.alike.get(key, [])) == 1:
                return matches[0]
        return None


def typed_column(
    sources: Sequence[Source], name: str, expected: Column, spec: DataSpec
) -> list[pd.Series]:
    """One column from each source, typed alike in all of them."""
    cells = [source.frame[name] for source in sources]
    if expected.categories is not None:
        return [
            _as_categories(source, column, expected.categories, spec)
            for source, column in zip(sources, cells, strict=True)
        ]
    declared = {"", *map(loose, spec.missing)}
    if expected.text:
        pairs = zip(sources, cells, strict=True)
        return [_tidied(column, declared, strip=not source.typed) for source, column in pairs]
    textual = [
        _is_text(column) and (expected.numeric or not source.typed)
        for source, column in zip(sources, cells, strict=True)
    ]
    numbers = [
        _as_numbers(source, column, spec, insist=expected.numeric) if is_text else column
        for source, column, is_text in zip(sources, cells, textual, strict=True)
    ]
    if any(column is None or _is_text(column) for column in numbers):
        return [
            _tidied(column, declared, strip=not source.typed) if _is_text(column) else column
            for source, column in zip(sources, cells, strict=True)
        ]
    return [_blank_out_numbers(column, spec) for column in numbers]


def unify_spellings(columns: Sequence[pd.Series]) -> list[pd.Series]:
    """Make "Male" and "male " one group, under the commonest of their spellings."""
    if not all(map(_is_text, columns)):
        return list(columns)
    spellings: dict[str, Any] = {}
    counts = pd.concat(columns).value_counts().index
    renamed = {value: spellings.setdefault(loose(value), value) for value in counts}
    return [column.map(renamed) for column in columns]


def _is_text(column: pd.Series) -> bool:
    return bool(pd.api.types.is_object_dtype(column) or isinstance(column.dtype, pd.StringDtype))


def _number(text: str, decimal: str) -> float | None:
    if "_" in text or (decimal == "," and "." in text):
        return None
    try:
        return float(text.replace(decimal, "."))
    except ValueError:
        return None


def _tidied(column: pd.Series, missing: set[str], strip: bool) -> pd.Series:
    codes, values = pd.factorize(column)
    kept = [np.nan if loose(v) in missing else v.strip() if strip else v for v in values.tolist()]
    return _expand(kept, codes, column.name)


def _blank_out_numbers(column: pd.Series, spec: DataSpec) -> pd.Series:
    codes = [
        code for text in spec.missing if (code := _number(text, spec.decimal or ".")) is not None
    ]
    return column.mask(column.isin(codes)) if codes else column


def _expand(values: list[Any], codes: Any, name: object, blank: Any = np.nan) -> pd.Series:
    """Undo `factorize`, whose code for a missing cell is −1: the last entry here."""
    return pd.Series(np.array([*values, blank], dtype=object)[codes], name=name, dtype=object)


def _plain_numbers(texts: pd.Series, decimal: str) -> pd.Series:
    """Rewrite "−1.234,5" as "-1234.5". A mark that groups no thousands spoils the number."""
    grouping = f"[{'.' if decimal == ',' else ','} ']"
    texts = texts.str.replace("−", "-", regex=False)
    is_grouped = texts.str.fullmatch(rf"[-+]?[1-9]\d{{0,2}}({grouping}\d{{3}})+([{decimal}]\d+)?")
    texts = texts.mask(is_grouped, texts[is_grouped].str.replace(grouping, "", regex=True))
    return texts.str.replace(grouping, "?", regex=True).str.replace(decimal, ".", regex=False)


def _as_numbers(source: Source, column: pd.Series, spec: DataSpec, insist: bool) -> Any:
    """Read text as numbers or booleans. Return None if it is neither, unless we must insist."""
    codes, values = pd.factorize(column)
    texts = pd.Series(values, dtype="str").str.normalize("NFKC").str.strip().str.lower()
    blank = texts.isin(MISSING_LOOKALIKES | set(map(loose, spec.missing))).to_numpy()
    truths = texts.map(_BOOLEANS)
    if not blank.all() and truths[~blank].notna().all():
        numbers = truths.to_numpy(float if blank.any() or -1 in codes else bool)
    else:
        texts = _plain_numbers(texts, source.decimal)
        wrong = pd.to_numeric(texts.mask(blank), errors="coerce").isna().to_numpy() & ~blank
        if wrong.any() and not insist:
            return None
        if wrong.any():
            row = int(np.isin(codes, np.flatnonzero(wrong)).argmax())
            raise InputError(
                f"{source.name}, data row {row + 1}: the model needs a number in column "
                f"{column.name!r}, not {column.iloc[row]!r}; if it means that there is no "
                "value, list it in [data] missing"
            )
        # to_numeric can be one bit off, so the values themselves come from a correct parser.
        numbers = texts.mask(blank).to_numpy(object, na_value=np.nan).astype(float)
        if not blank.any() and texts.str.fullmatch(r"[+-]?\d{1,15}").all():
            numbers = numbers.astype(np.int64)
    filled = np.append(numbers, np.nan) if -1 in codes else numbers
    return pd.Series(filled[codes], name=column.name)


def _as_categories(
    source: Source, column: pd.Series, categories: Sequence[Any], spec: DataSpec
) -> pd.Series:
    known = [value for value in categories if not pd.isna(value)]
    spellings = Spellings(known, source.decimal)
    numeric = not any(isinstance(value, str) for value in known)
    blanks = set(map(loose, spec.missing)) | (MISSING_LOOKALIKES if numeric else set())
    codes, values = pd.factorize(column)
    blank = None if None in categories else np.nan
    resolved, unknown = [], []
    for value in values:
        if (index := spellings.find(value)) is not None:
            resolved.append(known[index])
        elif loose(value) in blanks or not loose(value):
            resolved.append(blank)
        elif loose(value) in MISSING_LOOKALIKES and not source.typed:
            raise UnknownMarker(source.name, column.name, value.strip())
        else:
            unknown.append(value)
            resolved.append(value if not numeric else _number(loose(value), source.decimal))
    if unknown and (len(unknown) == len(values) or (numeric and None in resolved)):
        raise InputError(
            f"{source.name}: column {column.name!r} holds {listing(unknown, 3)}, "
            f"but the model was trained on {listing(known, 3)}"
        )
    result = _expand(resolved, codes, column.name, blank)
    if isinstance(column.dtype, pd.CategoricalDtype) and resolved == list(values):
        return column
    return result.infer_objects() if numeric and known else result
