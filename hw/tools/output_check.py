"""Detects truncated output files: Yosys, nextpnr, ecppack and icepack ignore write errors."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from patchwire.outputs import DiskFullError

_TAIL_BYTES = 512
# How a complete file ends, by suffix.
_TRAILERS = {
    ".json": rb"[\n}]\}\n+",
    ".report": rb"\}\}\n",
    ".v": rb"endmodule\n",
    ".log": rb"(Program finished normally\.|Time spent: .*)\n",
    ".config": rb"\n\n",
    ".asc": rb"\n",
    ".bit": rb"\x5e\0\0\0\xff+",  # the ECP5's ISC_PROGRAM_DONE command, and padding
    ".bin": rb"\x01\x06\0",  # the iCE40's wake-up command, and padding
}


@contextmanager
def check_output_files(directory: Path, arguments: Iterable[str]) -> Iterator[None]:
    """Raise ``DiskFullError`` if the block truncates a file that one of ``arguments`` names."""
    paths = [directory / word for word in arguments if Path(word).suffix in _TRAILERS]
    versions = {path: _get_file_version(path) for path in paths}
    yield
    for path, version in versions.items():
        if _get_file_version(path) not in (version, None) and not _has_trailer(path):
            raise DiskFullError(directory, f"{path.name} is truncated")


def _get_file_version(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_mtime_ns, path.stat().st_size) if path.is_file() else None


def _has_trailer(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - _TAIL_BYTES, 0))
        return bool(re.search(_TRAILERS[path.suffix] + rb"\Z", file.read()))
