"""Reading files that may be gzipped."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from patchwire.errors import InputError


@contextmanager
def open_decompressed(path: Path) -> Iterator[IO[bytes]]:
    """Detect gzip by its magic number: browsers decompress downloads but keep the ``.gz``."""
    with path.open("rb") as file:
        stream: Any = gzip.open(file) if file.peek(2)[:2] == b"\x1f\x8b" else file  # noqa: SIM115
        try:
            yield stream
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"{path} is corrupt or truncated: {error}.") from error
