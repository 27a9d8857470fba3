"""Marks a directory as in use, with a lock file beside it that a killed process releases."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from filelock import BaseFileLock


def create_lock(directory: Path, blocking: bool = True) -> BaseFileLock:
    """Acquire it before creating ``directory``, so that the directory never looks unused."""
    from filelock import FileLock  # slow to import

    return FileLock(directory.with_suffix(".lock"), blocking=blocking, thread_local=False)


def list_lockable_directories(parent: Path, pattern: str) -> set[Path]:
    """Return the paths that match ``pattern``, including those of which only the lock exists."""
    paths = *parent.glob(pattern), *parent.glob(f"{pattern}.lock")
    return {path.with_suffix("") for path in paths}


def remove_if_unlocked(directory: Path, can_remove: Callable[[], bool] = lambda: True) -> bool:
    """Remove ``directory`` and its lock file. ``can_remove`` is called with the lock held."""
    # filelock's Timeout is an OSError.
    with suppress(OSError), create_lock(directory, blocking=False) as lock:
        if can_remove():
            remove_path(directory)
            # A waiting process detects that the file it locked is unlinked, and creates another.
            Path(lock.lock_file).unlink()
            return True
    return False


def remove_path(path: Path) -> None:
    if path.is_dir(follow_symlinks=False):
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
