"""The design ID: a hash of a core's arithmetic and ports, which a board sends in reply to HELLO.

Bitstreams hold their ID, so the hashed values and their order are a stored format. Append a new
field only when it differs from its default, so that existing designs keep their IDs.
"""

import hashlib
from collections.abc import Iterator
from functools import singledispatch

import numpy as np

from patchwire.model.model_schema import get_stored_values
from patchwire.model.scanning.search import Search
from patchwire.model.stages import Linear, Stage, TensorSpec

from .protocol import DESIGN_ID_BITS


def compute_design_id(*values: object, loadable_weights: bool = False) -> int:
    """Hash ``values``: nested sequences of scalars, arrays and types registered in this module.

    With ``loadable_weights``, only the format of a classifier's weights is hashed.
    """
    encoded = b"".join(part for value in values for part in _encode_value(value, loadable_weights))
    digest = hashlib.sha256(encoded).digest()
    return int.from_bytes(digest[: DESIGN_ID_BITS // 8], "little")


def _encode_value(value: object, loadable_weights: bool) -> Iterator[bytes]:
    match value:
        case None | int() | float() | np.generic():
            yield f"{value},".encode()
        case np.ndarray():
            yield from _encode_value(value.shape, loadable_weights)
            yield value.astype("<i8").tobytes()
        case list() | tuple():
            yield b"[%d" % len(value)
            for item in value:
                yield from _encode_value(item, loadable_weights)
        case Linear() if loadable_weights:
            yield from _encode_value(_get_weight_format(value), loadable_weights)
        case _:
            yield from _encode_value(_get_hashed_fields(value), loadable_weights)


def _get_weight_format(stage: Linear) -> tuple:
    return stage.input_spec, stage.class_count, stage.bits, stage.bias is None


@singledispatch
def _get_hashed_fields(value: object) -> tuple:
    raise TypeError(f"No design ID fields are registered for {type(value).__name__}.")


@_get_hashed_fields.register
def _(spec: TensorSpec) -> tuple:
    return spec.rows, spec.columns, spec.depth, spec.low, spec.high, spec.total


@_get_hashed_fields.register
def _(search: Search) -> tuple:
    return search.frame, search.window, search.scales, search.stride


@_get_hashed_fields.register
def _(stage: Stage) -> tuple:
    return stage.input_spec, *get_stored_values(stage)
