"""Keep files with personal data out of the user's repository."""

from collections.abc import Iterable
from pathlib import Path


def keep_out_of_git(folder: Path, patterns: Iterable[str]) -> Path | None:
    """Add the patterns that the folder's ``.gitignore`` lacks. Return it if there were any."""
    path = folder / ".gitignore"
    present = path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""
    if not (lacking := [pattern for pattern in patterns if pattern not in present.splitlines()]):
        return None
    heading = ("\n" if present else "") + "# auditkit: never commit these"
    with path.open("a", encoding="utf-8") as file:
        file.write("\n".join([heading, *lacking, ""]))
    return path
