"""Atomic outputs, which replace only files that patchwire wrote."""

import errno
import os
import secrets
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from .build_files import BUILD_FILES, MANIFEST
from .errors import InputError, PatchwireError
from .locks import create_lock, list_lockable_directories, remove_if_unlocked

type IsReplaceable = Callable[[Path], bool]

_PROBE_BYTES = 2**18
_STAGING_PREFIX = ".patchwire-"
_STAGING_PATTERN = _STAGING_PREFIX + "[0-9a-z_]" * 8


class DiskFullError(PatchwireError):
    """Not a ``ToolError``, so that no fallback for a failed tool run hides it."""

    exit_status = InputError.exit_status  # as for any other OSError

    def __init__(self, directory: Path, reason: str) -> None:
        super().__init__(directory, reason)

    def __str__(self) -> str:
        directory, reason = self.args
        return f"The disk is full at {directory} ({reason}). Free some space and try again."


@contextmanager
def report_full_disk(directory: Path) -> Iterator[None]:
    """Turn an out-of-space ``OSError`` into ``DiskFullError``, by default for ``directory``."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        path = error.filename2 or error.filename
        location = Path(path).parent if path else directory
        raise DiskFullError(location, os.strerror(error.errno)) from error


def check_free_space(*directories: Path) -> None:
    """Write a probe file in each directory, which also detects an exhausted quota."""
    for directory in directories:
        with report_full_disk(directory), tempfile.TemporaryFile(dir=directory) as probe:
            probe.write(os.urandom(_PROBE_BYTES))


def check_replaceable(
    path: Path, is_replaceable: IsReplaceable, allow_build_file: bool = False
) -> None:
    """Refuse a ``path`` that ``is_replaceable`` rejects. Call it before a long computation."""
    if not allow_build_file:
        _refuse_build_file(path)
    ancestor = next(
        directory for directory in path.resolve().parents or [path] if directory.exists()
    )
    if not (ancestor.is_dir() and os.access(ancestor, os.W_OK)):
        raise InputError(
            f"Cannot write {path}: {ancestor} is not a directory that you may write in."
        )
    for directory in ancestor, path:
        _remove_stale_staging_directories(directory)
    if not path.exists():
        return
    is_empty = (
        not any(path.iterdir()) if path.is_dir() else path.is_file() and not path.stat().st_size
    )
    if not is_empty and not is_replaceable(path):
        raise InputError(
            f"{path} already exists and holds something that this command did not make. "
            "Choose another name, or move it away."
        )
    for file in path, *filter(Path.is_file, path.glob("*")):
        # The mode is checked too, since os.access allows root to write anything.
        if not (file.stat().st_mode & 0o222 and os.access(file, os.W_OK)):
            raise InputError(f"{file} is read-only. Choose another name, or make it writable.")


def check_replaceable_file(path: Path, is_replaceable: IsReplaceable) -> None:
    """As ``check_replaceable``, for an output that is one file."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is a directory or a device. Give the name of a file to write.")
    check_replaceable(path, is_replaceable)


@contextmanager
def write_atomically(
    path: Path, is_replaceable: IsReplaceable, allow_build_file: bool = False
) -> Iterator[Path]:
    """Yield a temporary file or directory path, which becomes ``path`` if the block succeeds."""
    check_replaceable(path, is_replaceable, allow_build_file)
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    staging_directory = target.with_name(_STAGING_PREFIX + secrets.token_hex(4))
    new, old = staging_directory / "new", staging_directory / "replaced" / target.name
    try:
        with report_full_disk(target.parent), create_lock(staging_directory):
            old.parent.mkdir(parents=True)
            yield new
            check_replaceable(path, is_replaceable, allow_build_file)
            if new.is_dir() and target.is_dir():
                target.rename(old)
            new.replace(target)
    finally:
        _remove_staging_directory(staging_directory)


def _refuse_build_file(path: Path) -> None:
    for file in path, path.resolve():
        if file.name.casefold() in BUILD_FILES and (file.parent / MANIFEST).exists():
            raise InputError(
                f"{path} is a file of the build in {file.parent}, and must match its bitstream. "
                f"Choose another name. To change the build, run `patchwire weights {file.parent} "
                f"MODEL` for new classifier weights, or `patchwire build MODEL -o {file.parent}`."
            )


def _remove_stale_staging_directories(directory: Path) -> None:
    """A process that was killed could not remove its own."""
    for staging_directory in list_lockable_directories(directory, _STAGING_PATTERN):
        names = {path.name for path in staging_directory.glob("*")}
        if names <= {"new", "replaced"} and not staging_directory.is_file():
            _remove_staging_directory(staging_directory)


def _remove_staging_directory(staging_directory: Path) -> None:
    def roll_back() -> bool:
        """Restore the earlier output, if the writer stopped between its two renames."""
        for old in staging_directory.glob("replaced/*"):
            target = staging_directory.with_name(old.name)
            if (staging_directory / "new").exists() and not target.exists():
                old.rename(target)
        return True

    remove_if_unlocked(staging_directory, roll_back)
