"""Earlier dossiers: as a verified baseline, or compared for a person to read."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path

from auditkit import signing
from auditkit.config import PolicySpec
from auditkit.errors import InputError
from auditkit.evidence.judgement import Comparison
from auditkit.evidence.store import Dossier, read_dossier
from auditkit.policy.baseline import Baseline, Side, compare


def open_baseline(
    path: str | PathLike[str],
    trust: Sequence[Path],
    require: Mapping[str, Path] | None = None,
    timestamp_trust: Sequence[Path] = (),
    crls: Sequence[Path] = (),
) -> Baseline:
    """Verify a dossier and read it. One that is altered, untrusted or rejected is refused."""
    folder = Path(path)
    if not folder.is_dir():
        raise InputError(f"the baseline {folder} is not a dossier's folder")
    result = signing.verify(
        folder, trust, None, require, timestamp_trust=timestamp_trust, crls=crls
    )
    if not result.ok:
        raise InputError(f"the baseline {folder} did not pass verification: {result.problems[0]}")
    last = result.signatures[-1]
    if last.statement.decision == "reject":
        raise InputError(f"the baseline {folder} was rejected by its {last.role}")
    return Baseline(read_dossier(folder), last.role == "approver" and not last.statement.expired)


def diff(old: Dossier | str | PathLike[str], new: Dossier | str | PathLike[str]) -> Comparison:
    """What changed between two dossiers, or their folders. Neither is verified."""
    before, after = (
        side if isinstance(side, Dossier) else read_dossier(side) for side in (old, new)
    )
    return compare(before, Side.of(after), PolicySpec())
