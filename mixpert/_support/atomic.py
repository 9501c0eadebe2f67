"""Files that are replaced whole or not at all."""

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path`, or of what it links to, only if the block succeeds.

    It has the old file's permissions.
    """
    target = Path(os.path.realpath(path))  # on a loop of links, Path.resolve raises RuntimeError before Python 3.13
    try:
        old = target.stat()
    except FileNotFoundError:
        old = None
    draft = target.with_name(f".{target.name}.{os.urandom(4).hex()}.partial")
    file = draft.open("xb")
    try:
        with file:
            if old is not None:
                _copy_permissions(old, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _copy_permissions(old: os.stat_result, draft: Path) -> None:
    """As far as allowed: only root can give a file away, and some file systems have no permissions."""
    for owner, group in ((-1, old.st_gid), (old.st_uid, -1)) if hasattr(os, "chown") else ():
        with contextlib.suppress(OSError):
            os.chown(draft, owner, group)
    with contextlib.suppress(OSError):
        draft.chmod(stat.S_IMODE(old.st_mode))
