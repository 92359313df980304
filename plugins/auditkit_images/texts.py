"""Files with one text a line, such as the examples of a concept."""

from pathlib import Path

import pandas as pd

from auditkit.plugin import DataLoader, DataSpec, InputError, Source, file_digest


class LinesLoader(DataLoader):
    name = "texts"
    reads = "one text a line in .txt files (with [data] text)"

    def load(self, path: Path, spec: DataSpec, split: str) -> Source | None:
        is_list = spec.text is not None and spec.target is None  # with labels, it is a table
        if not is_list or not path.is_file() or path.suffix.lower() != ".txt":
            return None
        try:
            content = path.read_text(encoding=spec.encoding_of(split))
        except (UnicodeError, LookupError):
            content = None
        if content is None or "\0" in content:  # UTF-16 without its mark is valid UTF-8
            raise InputError(
                f"{path.name} is not text in {spec.encoding_of(split)}; save it as UTF-8, or "
                'name its encoding, as in [data] encoding = "cp1252"'
            )
        lines = [line.strip() for line in content.removeprefix("\ufeff").split("\n")]
        frame = pd.DataFrame({"text": [line for line in lines if line]})
        if frame.empty:
            raise InputError(f"{path.name} holds no texts")
        return Source(path.name, file_digest(path), frame)
