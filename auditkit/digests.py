"""SHA-256 digests, as lower-case hex."""

import hashlib
import json
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def combined_digest(*parts: object) -> str:
    """One digest for several JSON values, such as other digests and settings."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def frame_digest(frame: "pandas.DataFrame") -> str:
    """Covers a table's column names and values, but not its index."""
    from pandas.util import hash_pandas_object  # verification runs without pandas

    rows = hash_pandas_object(frame, index=False).to_numpy()
    return combined_digest(list(map(str, frame.columns)), hashlib.sha256(rows.data).hexdigest())
