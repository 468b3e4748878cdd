"""Replace a file atomically, so that a failed write leaves the previous file intact."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from graphrec.errors import GraphRecError


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` on success. Symlinks are kept, and permissions are never widened."""
    if not path.parent.is_dir():
        raise GraphRecError(f"Cannot write {path.name}: there is no directory {path.parent}.")
    if path.exists() and not path.is_file():
        raise GraphRecError(f"{path} is a directory, a pipe or a device.", hint="Specify a regular file.")
    resolved_path = path.resolve()
    with TemporaryDirectory(dir=resolved_path.parent, prefix=".graphrec-draft-") as directory:
        temporary_path = Path(directory) / f"draft{path.suffix.lower()}"
        yield temporary_path
        if resolved_path.exists():
            temporary_path.chmod(temporary_path.stat().st_mode & resolved_path.stat().st_mode)
        temporary_path.replace(resolved_path)
