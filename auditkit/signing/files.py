"""Comparing files on disk with the manifest. A path in the manifest never leads out of a folder."""

import hashlib
import os
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import EXTENSION_SUFFIXES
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
from auditkit.subject.own_code import OWN_CODE, UNKNOWN_CODE, holds_libraries, is_code

_FILE_MANAGERS_NOTES = (".DS_Store", "Thumbs.db", "desktop.ini")
"""Finder and Explorer leave these in a folder that a reviewer merely looks at."""


def check_files(folder: Path, manifest: Manifest, embedded: bytes, report: Verification) -> None:
    copy = folder / MANIFEST_FILE
    if fault := _fault(copy, hashlib.sha256(embedded).hexdigest()):
        report.problems.append(f"{MANIFEST_FILE}: {fault}")
    entries = entries_in(folder)
    withheld = 0
    for name in sorted(entries.keys() | manifest.files.keys()):
        if name not in manifest.files:
            if entries[name].name in _FILE_MANAGERS_NOTES and is_plain_file(entries[name]):
                report.notes.append(f"{name}: a file manager's file, which no signature covers")
            else:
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


def check_model(
    model: Path, identity: ModelIdentity, code: Sequence[Path], report: Verification
) -> None:
    """Files are compared by their digests. Nothing of the model is run."""
    weights = {name: identity.files[name] for name in identity.weights if name in identity.files}
    if not weights:
        report.problems.append(f"{model}: the dossier records no model file to compare it with")
        return
    digest = None if model.is_dir() else file_digest(model)
    if digest and digest not in weights.values():
        report.problems.append(f"{model}: not the audited model, which is {listing(weights)}")
        return
    if gaps := identity.facts.get(UNKNOWN_CODE):
        report.problems.append(
            f"{model}: its code was not checked in full, since it chooses code as it runs "
            f"({gaps}); name that code with literal text, and audit again"
        )
    others = identity.files
    if code or OWN_CODE in identity.facts:
        listed = identity.facts.get(OWN_CODE, "").split(", ")  # `exec` runs a file of any name
        modules = {
            name: others[name]
            for name in others
            if (is_code(name) or name in listed) and name not in weights
        }
        _check_code(model, modules, code, report)
        others = {name: others[name] for name in others if name not in modules}
    if model.is_dir():
        _check_model_folder(model, others, identity, report)
    else:
        others = {name: expected for name, expected in others.items() if expected != digest}
        _check_files_beside(model, others, identity, report)


def _check_code(
    model: Path, modules: Mapping[str, str], named: Sequence[Path], report: Verification
) -> None:
    """The same weights under other code are another model, so code that is not found fails."""
    home = model if model.is_dir() else model.parent
    folders = [*named, home]
    if not named:
        folders += [*home.resolve().parents, Path.cwd(), *map(Path, sys.path)]
    missing, elsewhere = [], set()
    for name, digest in modules.items():
        places = ((folder, _imported_for(folder / name)) for folder in folders if _is_inside(name))
        found = [(folder, file) for folder, file in places if file]
        if not found:
            missing.append(name)
            continue
        folder, file = found[0]
        copies = (copy for root, copy in found[1:] if not named and not holds_libraries(root))
        if file_digest(file) != digest:
            report.problems.append(f"{file}: not the file that was audited")
        elif other := next((copy for copy in copies if file_digest(copy) != digest), None):
            report.problems.append(
                f"{other}: not the file that was audited, though {file} is; "
                "name the folder that ships with --code"
            )
        elif folder not in (home, *named):
            elsewhere.add(str(folder))
    if missing:
        report.problems.append(
            f"{model}: its code, {listing(missing)}, is not beside it; name the folder with --code"
        )
    if elsewhere:
        report.notes.append(f"{model}: its code was found in {listing(sorted(elsewhere))}")


def _imported_for(file: Path) -> Path | None:
    """Python prefers a package, and then a compiled module, to a source file of the same name."""
    endings = ["/__init__.py", *EXTENSION_SUFFIXES] if file.suffix == ".py" else []
    rivals = [Path(f"{file.with_suffix('')}{ending}") for ending in endings]
    return next(filter(os.path.isfile, [*rivals, file]), None)


def _check_files_beside(
    model: Path, files: Mapping[str, str], identity: ModelIdentity, report: Verification
) -> None:
    """An ONNX graph with other weights is another model."""
    unseen = []
    for name, expected in files.items():
        beside = model.parent / name
        if _is_inside(name) and beside.is_file():
            if file_digest(beside) != expected:
                report.problems.append(f"{beside}: not the file that was audited")
        elif name in identity.weights:
            report.problems.append(f"{model}: the rest of its weights, {name!r}, is not beside it")
        else:
            unseen.append(name)
    if unseen:
        report.notes.append(f"{model}: matches, but is not beside the audited {listing(unseen)}")


def _check_model_folder(
    folder: Path, files: Mapping[str, str], identity: ModelIdentity, report: Verification
) -> None:
    # Links to files are followed here: the caller named the folder, and hub caches are all links.
    found = dict(walk(folder))
    for name, digest in files.items():
        if name not in found or not found[name].is_file():
            report.problems.append(f"{folder}/{name}: missing from the model's folder")
        elif file_digest(found[name]) != digest:
            report.problems.append(f"{folder}/{name}: not the file that was audited")
    if others := sorted(found.keys() - identity.files.keys()):
        report.notes.append(f"{folder}: also holds {listing(others)}, which the audit did not load")


def _is_inside(name: str) -> bool:
    return not {"..", "/"} & set(Path(name).parts)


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
