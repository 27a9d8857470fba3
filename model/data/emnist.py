"""EMNIST's conventions: transposed images, and class names in a mapping file."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from patchwire.errors import InputError
from patchwire.model.limits import check_bytes

from .samples import Samples

_FILE_NAME = re.compile(r"(emnist-[a-z]+)-(train|test)\b.*", re.IGNORECASE)


def get_mapping_path(data_path: Path) -> Path | None:
    """Return the path of the mapping file, if `data_path` has the name of an EMNIST file."""
    match = _FILE_NAME.fullmatch(data_path.name)
    return data_path.with_name(f"{match[1]}-mapping.txt") if match else None


def apply_conventions(samples: Samples, data_path: Path) -> Samples:
    """Return `samples` upright and with class names if `data_path` is EMNIST's, else unchanged."""
    if not (mapping_path := get_mapping_path(data_path)):
        return samples
    samples = replace(samples, sources=np.ascontiguousarray(samples.sources.swapaxes(1, 2)))
    samples = samples.add_warnings(
        f"Transposed the images of {data_path.name}, as EMNIST requires."
    )
    if not mapping_path.is_file():
        return samples
    check_bytes(mapping_path.stat().st_size, mapping_path)
    try:
        # Each line is a label and a character code. The letters set adds the lower-case code.
        rows = filter(None, map(str.split, mapping_path.read_text("utf-8-sig").splitlines()))
        names = {int(label): chr(int(code)) for label, code, *_ in rows}
    except (ValueError, OverflowError) as error:
        raise InputError(
            f"{mapping_path} must have a label and a character code on each line: {error}."
        ) from error
    return samples.rename_classes(names, mapping_path)
