"""SHA-256 digests, as lower-case hex."""

import hashlib
import json
from pathlib import Path


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def combined_digest(*parts: object) -> str:
    """One digest for several JSON values, such as other digests and settings."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()
