"""Comparing files on disk with the manifest. A path in the manifest never leads out of a folder."""

import hashlib
import os
from pathlib import Path

from auditkit.digests import file_digest
from auditkit.errors import listing
from auditkit.evidence.listing import entries_in, is_plain_file, walk
from auditkit.evidence.manifest import (
    ANNEX_FOLDER,
    MANIFEST_FILE,
    Manifest,
    ModelIdentity,
)
from auditkit.signing.report import Verification


def check_files(folder: Path, manifest: Manifest, embedded: bytes, report: Verification) -> None:
    copy = folder / MANIFEST_FILE
    if fault := _fault(copy, hashlib.sha256(embedded).hexdigest()):
        report.problems.append(f"{MANIFEST_FILE}: {fault}")
    entries = entries_in(folder)
    withheld = 0
    for name in sorted(entries.keys() | manifest.files.keys()):
        if name not in manifest.files:
            report.problems.append(f"{name}: added after signing")
        elif name in entries:
            if fault := _fault(entries[name], manifest.files[name]):
                report.problems.append(f"{name}: {fault}")
        elif _in_annex(name):
            withheld += 1
        else:
            report.problems.append(f"{name}: missing")
    if withheld:
        total = sum(map(_in_annex, manifest.files))
        report.notes.append(f"{ANNEX_FOLDER}/: {withheld} of {total} files withheld or erased")


def check_model(model: Path, identity: ModelIdentity, report: Verification) -> None:
    weights = {name: identity.files[name] for name in identity.weights if name in identity.files}
    if not weights:
        report.problems.append(f"{model}: the dossier records no model file to compare it with")
    elif model.is_dir():
        _check_model_folder(model, identity, report)
    elif (digest := file_digest(model)) not in weights.values():
        report.problems.append(f"{model}: not the audited model, which is {listing(weights)}")
    elif others := [name for name, other in identity.files.items() if other != digest]:
        report.notes.append(f"{model}: matches, but the model also has {listing(others)}")


def _check_model_folder(folder: Path, identity: ModelIdentity, report: Verification) -> None:
    # Links to files are followed here: the caller named the folder, and hub caches are all links.
    found = dict(walk(folder))
    for name, digest in identity.files.items():
        if name not in found or not found[name].is_file():
            report.problems.append(f"{folder}/{name}: missing from the model's folder")
        elif file_digest(found[name]) != digest:
            report.problems.append(f"{folder}/{name}: not the file that was audited")
    if others := sorted(found.keys() - identity.files.keys()):
        report.notes.append(f"{folder}: also holds {listing(others)}, which the audit did not load")


def _fault(path: Path, digest: str) -> str | None:
    if not os.path.lexists(path):
        return "missing"
    if not is_plain_file(path):
        return "not a plain file"
    try:
        return None if file_digest(path) == digest else "changed after signing"
    except OSError as error:
        return f"cannot be read ({error.strerror})"


def _in_annex(name: str) -> bool:
    return name.startswith(f"{ANNEX_FOLDER}/")
