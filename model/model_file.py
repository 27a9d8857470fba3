"""The model file: a zip archive of one JSON description and plain NumPy arrays. No pickle."""

import io
import json
import zipfile
from pathlib import Path

import msgspec
import numpy as np

from patchwire.errors import InputError
from patchwire.outputs import write_atomically

from . import limits
from .archive import open_archive, read_array
from .model import Model
from .model_schema import DESCRIPTION_TYPES, Header, describe_model

SHIPPED_DIRECTORY = Path(__file__).with_name("shipped")

_DESCRIPTION_NAME = "patchwire-model.json"
_MAX_DESCRIPTION_BYTES = 2**24


def list_shipped_models() -> list[str]:
    return sorted(path.stem for path in SHIPPED_DIRECTORY.glob("*.npz"))


def is_model_file(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return _DESCRIPTION_NAME in archive.namelist()
    except OSError, zipfile.BadZipFile:
        return False


def save_model(model: Model, path: str | Path) -> None:
    """Write ``model``. Only a model file is overwritten. Equal models give equal bytes."""
    data = serialise_model(model)
    with write_atomically(Path(path), is_model_file) as temporary_path:
        temporary_path.write_bytes(data)


def serialise_model(model: Model) -> bytes:
    """Return the contents of the model's file."""
    description, arrays = describe_model(model)
    document = msgspec.to_builtins(description, enc_hook=np.generic.item)
    # The json module's spacing and escapes are part of the bytes that builds have a digest of.
    members = {_DESCRIPTION_NAME: json.dumps(document, sort_keys=True).encode()}
    for name, array in arrays.items():
        np.save(buffer := io.BytesIO(), np.ascontiguousarray(array), allow_pickle=False)
        members[name] = buffer.getvalue()
    limits.check_bytes(sum(map(len, members.values())), "This model", limits.MAX_MODEL_BYTES)
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, data in members.items():
            # A default ZipInfo has a fixed timestamp.
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return file.getvalue()


def load_model(source: str | Path) -> Model:
    """Read a model file, or the shipped model of that name."""
    path = Path(source)
    if not path.is_file() and str(source) in list_shipped_models():
        path = SHIPPED_DIRECTORY / f"{source}.npz"
    if not path.is_file():
        reason = "is not a model file" if path.exists() else "does not exist"
        raise InputError(
            f"{source} {reason}. Give a file that `patchwire train` wrote, or a shipped model: "
            f"{', '.join(list_shipped_models())}."
        )
    with open_archive(path, "patchwire model", limits.MAX_MODEL_BYTES) as archive:
        unpacked_bytes = sum(member.file_size for member in archive.infolist())
        limits.check_bytes(unpacked_bytes, path, limits.MAX_MODEL_BYTES)
        if _DESCRIPTION_NAME not in archive.namelist():
            raise ValueError(f"it holds no {_DESCRIPTION_NAME}")
        limits.check_bytes(
            archive.getinfo(_DESCRIPTION_NAME).file_size, path, _MAX_DESCRIPTION_BYTES
        )
        document = json.loads(archive.read(_DESCRIPTION_NAME))
        unread_names = set(archive.namelist())

        def read_array_once(name: str) -> np.ndarray:
            """Repeated references to one member could exceed the limit on bytes."""
            if name not in unread_names:
                raise ValueError(f"its member {name[:40]!r} is missing or is used twice")
            unread_names.remove(name)
            return read_array(archive, name)

        try:
            version = msgspec.convert(document, Header).format
            if description_type := DESCRIPTION_TYPES.get(version):
                return msgspec.convert(document, description_type).create_model(read_array_once)
        except (InputError, msgspec.ValidationError, OverflowError) as error:
            raise ValueError(str(error).rstrip(".")) from error
    raise InputError(
        f"{path} has format version {version}, and this patchwire reads up to "
        f"{max(DESCRIPTION_TYPES)}. Upgrade patchwire."
    )
