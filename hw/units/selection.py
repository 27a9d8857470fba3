"""Maps a pipeline's stages to unit types. A new unit needs an entry in ``_UNIT_TYPES``."""

from typing import NamedTuple

from patchwire.errors import InputError
from patchwire.model.stages import (
    BlockHistogram,
    ExtremaPool,
    FilterBank,
    Linear,
    Pyramid,
    Rescale,
    SignHash,
    Stage,
    Window,
)
from patchwire.model.subpipeline import StageChain

from .base import Unit, UnsupportedError
from .classifier import LookupUnit, MacClassifierUnit
from .extrema import ExtremaUnit
from .filter_bank import FilterBankUnit
from .histogram import HistogramUnit
from .pyramid import PyramidUnit
from .rescale import RescaleUnit
from .sign_bank import SignBankUnit
from .sign_hash import SignHashUnit
from .window import WindowUnit

# A key of two stage types fuses them into one unit, which is smaller, and takes precedence.
# The ``from_stages`` of an abstract unit type selects one of its subclasses.
_UNIT_TYPES: dict[tuple[type[Stage], ...], type[Unit]] = {
    (BlockHistogram,): HistogramUnit,
    (BlockHistogram, Linear): LookupUnit,
    (ExtremaPool,): ExtremaUnit,
    (FilterBank,): FilterBankUnit,  # type: ignore[type-abstract]
    (FilterBank, SignHash): SignBankUnit,  # type: ignore[type-abstract]
    (Linear,): MacClassifierUnit,
    (Pyramid,): PyramidUnit,
    (Rescale,): RescaleUnit,
    (SignHash,): SignHashUnit,
    (Window,): WindowUnit,
}


class UnitSelection(NamedTuple):
    unit_type: type[Unit]
    stages: tuple[Stage, ...]
    use_mac_array: bool


def check_has_hardware(pipeline: StageChain) -> None:
    """Raise ``InputError`` if a stage has no unit."""
    for stage in pipeline.stages:
        if (type(stage),) not in _UNIT_TYPES:
            raise InputError(
                f"this model's {stage.name} stage runs only in software. For a model that has "
                "hardware, train with --set encoding=filter."
            )


def select_unit_types(pipeline: StageChain, mac_bank_mask: int) -> list[UnitSelection]:
    """Return the unit type for each stage, or fused pair of stages, in pipeline order.

    Filter bank n is a MAC array, and is never fused, if bit n of ``mac_bank_mask`` is set.
    """
    _check_stage_order(pipeline)
    selections = []
    remaining = tuple(pipeline.stages)
    while remaining:
        is_bank = isinstance(remaining[0], FilterBank)
        use_mac_array = is_bank and bool(mac_bank_mask & 1)
        mac_bank_mask >>= is_bank
        key = tuple(map(type, remaining[:2]))
        if use_mac_array or key not in _UNIT_TYPES:
            key = key[:1]
        selections.append(UnitSelection(_UNIT_TYPES[key], remaining[: len(key)], use_mac_array))
        remaining = remaining[len(key) :]
    return selections


def _check_stage_order(pipeline: StageChain) -> None:
    stage_types = list(map(type, pipeline.stages))
    if Linear in stage_types[:-1]:
        raise UnsupportedError("the classifier must be the last stage")
    if BlockHistogram in stage_types and Window in stage_types[stage_types.index(BlockHistogram) :]:
        raise UnsupportedError("a window cannot follow a histogram")
