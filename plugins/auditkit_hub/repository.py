"""A model's files, from the hub or a folder. Nothing here can hold code."""

import json
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from types import ModuleType
from typing import Any

from auditkit.plugin import (
    InputError,
    ModelIdentity,
    combined_digest,
    file_digest,
    first_line,
    require_extra,
)

_PATTERNS = ["*.safetensors", "*.json", "vocab*.txt", "merges.txt", "*.model", "bpe.codes"]


@dataclass(frozen=True)
class Repository:
    name: str
    folder: Path
    revision: str | None = None
    """The hub's commit; None for a local folder."""

    def files(self) -> list[Path]:
        return sorted(
            path
            for path in self.folder.iterdir()
            if path.is_file() and not path.name.startswith(".")
            if any(fnmatch(path.name, pattern) for pattern in _PATTERNS)
        )

    def settings(self, file: str) -> dict[str, Any]:
        try:
            content = json.loads((self.folder / file).read_bytes())
        except FileNotFoundError:
            raise InputError(f"{self.name} has no {file}") from None
        except ValueError as error:
            raise InputError(f"{file} in {self.name} is not JSON: {first_line(error)}") from error
        if not isinstance(content, dict):
            raise InputError(f"{file} in {self.name} holds no settings")
        return content

    def identity(self, library: ModuleType, module: Any, *settings: object) -> ModelIdentity:
        files = {path.name: file_digest(path) for path in self.files()}
        size = sum(parameter.numel() for parameter in module.parameters())
        facts = {"Hub model": self.name, "Hub revision": self.revision} if self.revision else {}
        return ModelIdentity(
            description=f"{library.__name__} {type(module).__name__}, {size:,} parameters",
            digest=combined_digest(files, self.revision, *settings),
            files=files,
            weights=[name for name in files if name.endswith(".safetensors")],
            facts=facts | {"Loaded with": f"{library.__name__} {library.__version__}"},
        )


def download(reference: str) -> Repository:
    """Fetch ``owner/name`` or ``owner/name@revision``, or find it in the hub's cache."""
    hub = require_extra("huggingface_hub", "hub")
    name, _, revision = reference.partition("@")
    try:
        with require_extra("huggingface_hub.utils", "hub").disable_progress_bars():
            folder = hub.snapshot_download(
                name, revision=revision or None, allow_patterns=_PATTERNS, ignore_patterns=["*/*"]
            )
    except Exception as error:  # its own errors, and those of its HTTP client
        raise InputError(
            f"model.hub: {reference!r} is no folder here, and the hub did not give it: "
            f"{first_line(error)}"
        ) from error
    return Repository(name, Path(folder), Path(folder).name)
