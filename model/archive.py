"""Reading NumPy's .npz archives without pickle, and with their headers validated."""

import errno
import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError

import numpy as np
from numpy.lib import format as npy

from patchwire.errors import InputError

from .limits import check_bytes

_MAX_DEFLATE_RATIO = 1032
_FORMAT_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, TokenError)


@contextmanager
def open_archive(path: Path, file_kind: str, max_bytes: int) -> Iterator[zipfile.ZipFile]:
    """Open ``path`` as a ``file_kind``. Format errors within the block become ``InputError``."""
    try:
        with zipfile.ZipFile(path) as archive:
            for member in archive.infolist():
                if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise ValueError("it uses a compression method that NumPy does not write")
                if member.file_size > _MAX_DEFLATE_RATIO * path.stat().st_size:
                    raise ValueError(
                        f"{member.filename} declares more bytes than the file can hold"
                    )
                check_bytes(member.file_size, f"{member.filename} in {path}", max_bytes)
            yield archive
    except InputError:
        raise
    except (*_FORMAT_ERRORS, OSError) as error:
        # EINVAL is a format error: a seek to an invalid offset.
        if isinstance(error, OSError) and error.errno != errno.EINVAL:
            raise
        raise InputError(f"{path} is damaged, or is not a {file_kind}: {error}.") from error


def read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(name) as file:
        is_version_1 = npy.read_magic(file) == (1, 0)
        shape, _, dtype = (
            npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
        )(file)
        if dtype.hasobject:
            raise InputError(
                f"{name} in {archive.filename} holds pickled Python objects, which could run code. "
                "Save it as numbers, or as text with .astype(str)."
            )
        stored_bytes = archive.getinfo(name).file_size - file.tell()
        if not dtype.itemsize or math.prod(shape) * dtype.itemsize != stored_bytes:
            raise ValueError(f"{name} declares the shape {shape} but holds {stored_bytes:,} bytes")
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)
