"""Recompute a dossier's evidence, and list where it differs."""

import math
from collections.abc import Callable, Iterator
from os import PathLike
from typing import Any, Unpack

import numpy as np

from auditkit.config import AuditFile
from auditkit.evaluation import Options, evaluate
from auditkit.evidence.records import Evidence
from auditkit.evidence.store import array_file, read_array, read_dossier

Reader = Callable[[str], bytes | None]

DEFAULT_TOLERANCE = 1e-4
UNFINISHED = "did not finish this time"
"""Ends a difference that says nothing against the dossier."""
# Sentences hold rounded numbers, which are compared at their source, and change between releases.
_PROSE = {
    "action",
    "answer",
    "caption",
    "limits",
    "message",
    "note",
    "procedure",
    "question",
    "sought",
    "title",
    "version",
}
_KEYED_BY_USERS = {"metrics", "reliance", "settings", "inputs"}


def reproduce(
    dossier: str | PathLike[str],
    audit_file: AuditFile,
    tolerance: float = DEFAULT_TOLERANCE,
    **options: Unpack[Options],
) -> list[str]:
    """Return the differences. Numbers may differ by `tolerance`, absolutely or relatively."""
    stored = read_dossier(dossier)
    audit = evaluate(audit_file, **(options | {"cache": False}))
    differences = []
    if data := audit.outline.data_digests:  # there are none if loading ran out of time
        if stored.manifest.model.digest != audit.outline.model.digest:
            differences.append("model: not the one that was audited")
        was = {split: identity.digest for split, identity in stored.manifest.data.items()}
        changed = [split for split in {**was, **data} if was.get(split) != data.get(split)]
        differences += [f"{split} data: not the data that was audited" for split in changed]
    for method, record in stored.evidence.items():
        if method not in audit.evidence:
            differences.append(f"{method}: in the dossier, but it did not run")
            continue
        if record.status == "error":
            differences.append(f"{method}: the dossier holds an error, not evidence")
        elif audit.evidence[method].status == "error":
            differences.append(f"{method}: {UNFINISHED}")
            continue
        readers = (stored.read, audit.gathered.files.get)
        differences += evidence_differences(record, audit.evidence[method], readers, tolerance)
    return differences


def evidence_differences(
    old: Evidence, new: Evidence, readers: tuple[Reader, Reader], tolerance: float
) -> list[str]:
    """`readers` give each side's files."""
    digests = {"model_digest", "data_digests"}
    # A dossier of an earlier release lacks the later fields, and is not held to them.
    before = old.model_dump(mode="json", exclude=digests, exclude_unset=True)
    after = new.model_dump(mode="json", exclude=digests)
    differences = list(_differences(old.method, before, after, tolerance))
    for file in (array_file(old.method, name) for name in old.arrays):
        first, again = (read_array(read(file)) for read in readers)
        if first is None or again is None or first.shape != again.shape:
            differences.append(f"{file}: missing, or of another shape")
        elif count := int((~np.isclose(first, again, tolerance, tolerance, equal_nan=True)).sum()):
            differences.append(f"{file}: {count:,} of {first.size:,} values differ")
    if differences:  # a likely cause, such as a processor on which it takes other arithmetic
        differences += [
            f"{old.method} worked differently. {key}: was {was!r}, and is now {now!r}"
            for key in {**old.procedure, **new.procedure}
            if (was := old.procedure.get(key)) != (now := new.procedure.get(key))
        ]
    return differences


def _differences(where: str, old: Any, new: Any, tolerance: float) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        is_keyed = where.rpartition(".")[2] in _KEYED_BY_USERS
        for key in {**old, **new} if is_keyed else [key for key in old if key not in _PROSE]:
            yield from _differences(f"{where}.{key}", old.get(key), new.get(key), tolerance)
    elif isinstance(old, list) and isinstance(new, list):
        if len(old) != len(new):
            yield f"{where}: had {len(old)} entries, and now has {len(new)}"
        for index, pair in enumerate(zip(old, new, strict=True) if len(old) == len(new) else []):
            yield from _differences(f"{where}[{index}]", pair[0], pair[1], tolerance)
    elif isinstance(old, float) and isinstance(new, float):
        if not math.isclose(old, new, rel_tol=tolerance, abs_tol=tolerance):
            yield f"{where}: was {old:.8g}, and is now {new:.8g}"
    elif old != new:
        yield f"{where}: was {str(old)[:80]}, and is now {str(new)[:80]}"
