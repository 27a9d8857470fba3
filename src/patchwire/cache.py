"""The disk cache for build steps, generated Verilog, simulator programs and compiled tools.

An entry is a directory, named by a digest of its inputs and guarded by a lock file beside it. It
is filled in steps. Each finished step leaves a record with the digest of every output file, and
is reused only while its inputs, its files and the record itself all match.
"""

import atexit
import functools
import hashlib
import json
import os
import stat
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import platformdirs

from .errors import ToolError
from .locks import create_lock, list_lockable_directories, remove_if_unlocked, remove_path
from .outputs import report_full_disk

MAX_CACHE_BYTES = 3 * 2**30
_MIN_ENTRY_BYTES = 2**20  # Charged for a smaller entry, which bounds the number of entries.
_LEASE = "lease"

# PATCHWIRE_CACHE may hold a user's files too, so only names of exactly these forms are deleted.
_HEX_DIGIT = "[0-9a-f]"
_KEY_DIGITS = 24
_ENTRY_PATTERN = f"*-{_HEX_DIGIT * _KEY_DIGITS}"
# Version 0.1.0's unchecked results, which are deleted once it has stopped writing them.
_OBSOLETE_PATTERNS = {
    "builds": (_HEX_DIGIT * 16, f"{_HEX_DIGIT * 16}.lock", "tidy.lock"),
    "tools": ("yowasp-*-0.*",),
    "verilog": (f"{_HEX_DIGIT * 24}.v", "lock", "partial"),
    "verilator/programs": (f"{_HEX_DIGIT * 24}*", "eviction.lock"),
    "verilator/runtime": (f"{_HEX_DIGIT * 24}*", "eviction.lock"),
    "verilator": (),
}
_OBSOLETE_AFTER_S = 24 * 3600


def get_cache_directory(name: str = "entries") -> Path:
    """Create a directory in the user's cache, or under ``PATCHWIRE_CACHE`` if that is set."""
    root = os.environ.get("PATCHWIRE_CACHE") or platformdirs.user_cache_dir("patchwire")
    directory = Path(root).absolute() / name
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def compute_key(*inputs: object) -> str:
    """Return a digest of ``inputs``, each of which needs a complete and stable ``repr``."""
    return hashlib.sha256(repr(inputs).encode()).hexdigest()


@dataclass(frozen=True)
class Code:
    """The code that computes a step. Paths are glob patterns, relative to the package."""

    include: tuple[str, ...]
    exclude: tuple[str, ...] = ()
    distributions: tuple[str, ...] = ()

    def list_files(self) -> list[Path]:
        root = Path(__file__).parent
        return sorted(_glob_files(root, self.include) - _glob_files(root, self.exclude))

    @functools.cached_property
    def key(self) -> str:
        files = [(path.name, path.read_bytes()) for path in self.list_files()]
        return compute_key(files, [metadata.version(name) for name in self.distributions])


@dataclass(frozen=True)
class Step:
    result: Any  # as JSON returns it
    digests: dict[str, str]  # of the output files, by relative path


@dataclass(frozen=True)
class Entry:
    directory: Path

    def run_step(
        self, name: str, compute: Callable[[], Any], outputs: Sequence[str], inputs: object = None
    ) -> Step:
        """Call ``compute``, unless step ``name`` is cached for ``inputs`` and intact.

        ``compute`` returns a value that JSON can hold. ``outputs`` are glob patterns for the files
        that it writes for later use; any other file that it writes is never reused.
        """
        record = self.directory / f"{name}.done"
        key = compute_key(self.directory.name, name, inputs)
        with suppress(OSError, ValueError):
            checksum, body = record.read_text(encoding="utf-8").split("\n")
            if checksum == compute_key(key, body):
                step = Step(**json.loads(body))
                if step.digests == self._hash_outputs(outputs):
                    return step
        self.remove_files(record.name, *outputs)
        result = compute()
        for pattern in outputs:
            if not _glob_files(self.directory, [pattern]):
                raise ToolError(f"Step {name} wrote no {pattern} in {self.directory}.")
        body = json.dumps(vars(Step(result, self._hash_outputs(outputs))))
        record.write_text(f"{compute_key(key, body)}\n{body}", encoding="utf-8")
        return Step(**json.loads(body))

    def discard_steps(self, *patterns: str) -> None:
        """Force recomputation of the steps whose names match the glob ``patterns``."""
        self.remove_files(*(f"{pattern}.done" for pattern in patterns))

    def remove_files(self, *patterns: str) -> None:
        for pattern in patterns:
            for path in list(self.directory.glob(pattern)):
                remove_path(path)

    def pin_until_exit(self) -> None:
        """Prevent eviction while this process runs, for files used after the entry is closed."""
        lease = _acquire_lease(self.directory.parent, os.getpid())
        lease.mkdir(exist_ok=True)
        (lease / self.directory.name).touch()

    def _hash_outputs(self, patterns: Sequence[str]) -> dict[str, str]:
        paths = sorted(_glob_files(self.directory, patterns) - set(self.directory.glob("*.done")))
        return {path.relative_to(self.directory).as_posix(): _hash_file(path) for path in paths}


@contextmanager
def open_entry(kind: str, inputs: object, root: Path | None = None) -> Iterator[Entry]:
    """Lock the entry for ``inputs``, waiting for any other user. It is created if necessary."""
    if root is None:
        root = get_cache_directory()
        _remove_obsolete_directories(root.parent)
    directory = root / f"{kind}-{compute_key(inputs)[:_KEY_DIGITS]}"
    with report_full_disk(root), create_lock(directory):
        directory.mkdir(exist_ok=True)
        os.utime(directory)
        try:
            yield Entry(directory)
        finally:
            _evict_entries(root)


def _glob_files(directory: Path, patterns: Iterable[str]) -> set[Path]:
    return {path for pattern in patterns for path in directory.glob(pattern) if path.is_file()}


def _hash_file(path: Path) -> str:
    """Cover the execute permission too, since some outputs are programs."""
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return digest + "+x" * bool(path.stat().st_mode & stat.S_IXUSR)


@functools.cache
def _acquire_lease(root: Path, process_id: int) -> Path:
    """Return an entry that stays locked while the process lives. Its files name pinned entries."""
    directory = root / f"{_LEASE}-{process_id}-{uuid.uuid4().hex[:_KEY_DIGITS]}"
    lock = create_lock(directory)
    lock.acquire()
    atexit.register(_remove_unused_entry, directory)
    atexit.register(lock.release)  # Runs first, and keeps the lock from being garbage-collected.
    return directory


def _stat_tree(directory: Path) -> list[os.stat_result]:
    """Skip the files that another process deletes during the scan."""
    results = []
    for path in (directory, *directory.rglob("*")):
        with suppress(FileNotFoundError):
            results.append(path.lstat())
    return results


def _evict_entries(root: Path) -> None:
    """Remove least recently used entries until the total is within ``MAX_CACHE_BYTES``."""
    entries = []
    for directory in list_lockable_directories(root, _ENTRY_PATTERN):
        if directory.name.startswith(_LEASE) or not (stats := _stat_tree(directory)):
            _remove_unused_entry(directory)  # an expired lease, or a lock file without an entry
        else:
            size = max(sum(result.st_size for result in stats), _MIN_ENTRY_BYTES)
            entries.append((stats[0].st_mtime, size, directory))
    total_bytes = sum(size for _, size, _ in entries)
    for _, size, directory in sorted(entries):
        if total_bytes > MAX_CACHE_BYTES and _remove_unused_entry(directory):
            total_bytes -= size


def _remove_unused_entry(directory: Path) -> bool:
    pins = f"{_LEASE}-*/{directory.name}"
    return remove_if_unlocked(directory, lambda: not any(directory.parent.glob(pins)))


def _remove_obsolete_directories(cache_directory: Path) -> None:
    for name, patterns in _OBSOLETE_PATTERNS.items():
        directory = cache_directory / name
        with suppress(OSError):
            for path in [path for pattern in patterns for path in directory.glob(pattern)]:
                modified = max((result.st_mtime for result in _stat_tree(path)), default=0)
                if time.time() - modified > _OBSOLETE_AFTER_S:
                    remove_path(path)
            directory.rmdir()
