"""A bounded store of results, private to its user. Losing it costs only time."""

import hashlib
import os
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from auditkit.errors import InputError

_DEFAULT_MEGABYTES = 2048
_KEPT_SECONDS = 30 * 24 * 3600
_DRAFT_SECONDS = 3600
_DRAFT_SUFFIX = ".draft"
_CHECKSUM_BYTES = 32


class Cache:
    """An entry appears by one rename and carries a checksum, so none is ever read half-written."""

    def __init__(self) -> None:
        root = Path(os.environ.get("AUDITKIT_CACHE") or user_cache_path("auditkit")).expanduser()
        self.folder = root / f"user-{os.getuid()}"
        megabytes = os.environ.get("AUDITKIT_CACHE_MB") or str(_DEFAULT_MEGABYTES)
        if not megabytes.isdecimal():
            raise InputError(f"AUDITKIT_CACHE_MB must be a whole number, not {megabytes!r}")
        self.limit = int(megabytes) << 20

    def get(self, key: str) -> bytes | None:
        with suppress(OSError):
            if self.limit and self._is_private():
                stored = (self.folder / key).read_bytes()
                checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
                if checksum == _checksum(key, content):
                    (self.folder / key).touch()
                    return content
        return None

    def put(self, key: str, content: bytes) -> None:
        """Keep the content if there is room. A full disk is not an error."""
        if len(content) + _CHECKSUM_BYTES > self.limit:
            return
        with suppress(OSError):
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not self._is_private():
                return
            self._shrink_to(self.limit - len(content) - _CHECKSUM_BYTES)
            descriptor, draft = tempfile.mkstemp(_DRAFT_SUFFIX, dir=self.folder)
            try:
                with os.fdopen(descriptor, "wb") as file:
                    file.writelines([_checksum(key, content), content])
                Path(draft).replace(self.folder / key)
            finally:
                Path(draft).unlink(missing_ok=True)

    def clear(self) -> None:
        for path in self.folder.glob("*"):
            path.unlink(missing_ok=True)

    def _is_private(self) -> bool:
        """Whoever could write here could plant evidence, and whoever could read it, see cases."""
        status = self.folder.lstat()
        return status.st_uid == os.getuid() and not status.st_mode & 0o077

    def _shrink_to(self, room: int) -> None:
        entries = []
        for path in self.folder.iterdir():
            with suppress(FileNotFoundError):  # another run got there first
                status = path.stat()
                entries.append((time.time() - status.st_mtime, status.st_size, path))
        for age, size, path in sorted(entries):
            room -= size
            if room < 0 or age > (
                _DRAFT_SECONDS if path.suffix == _DRAFT_SUFFIX else _KEPT_SECONDS
            ):
                path.unlink(missing_ok=True)


def _checksum(key: str, content: bytes) -> bytes:
    digest = hashlib.sha256(key.encode())
    digest.update(content)
    return digest.digest()
