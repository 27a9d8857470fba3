"""Retries a build with a smaller plan when the design does not place or route."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from patchwire.boards.toolchain.nextpnr import CongestionError
from patchwire.errors import HardwareError, InputError
from patchwire.hw.resources import Resources

from .board import Board
from .device import Device
from .planning import NO_LIMITS

_MAX_REPLANS = 3
# The next plan is limited to the first of these fractions of the last one that is feasible.
# An estimate is wrong by only a few percent, but congestion falls slowly with size.
_OVERFLOW_FRACTIONS, _CONGESTION_FRACTIONS = (0.93, 0.97), (0.8, 0.9, 0.95)

_logger = logging.getLogger(__name__)

type DevicePlanner = Callable[[Resources], Device]


def build_with_replanning[T](
    board: Board, plan_device: DevicePlanner, build_device: Callable[[Device], T]
) -> T:
    """Build ``plan_device(limits)``, with lower ``limits`` after each failure to fit."""
    device, limits = plan_device(NO_LIMITS), NO_LIMITS
    replan_count = 0
    while True:
        try:
            return build_device(device)
        except CongestionError as error:
            smaller = replan_count < _MAX_REPLANS and _plan_smaller_device(
                board, plan_device, device, limits, error
            )
            if not smaller:
                raise CongestionError(f"{error}\n{_get_hint(device)}", error.overflow) from None
            _logger.warning(
                f"{str(error).splitlines()[0]} Building a smaller design instead, at "
                f"{smaller[0].cycles_per_image:,} cycles per {device.input_name} "
                f"and not {device.cycles_per_image:,}."
            )
            device, limits = smaller
            replan_count += 1


def _plan_smaller_device(
    board: Board,
    plan_device: DevicePlanner,
    device: Device,
    limits: Resources,
    error: CongestionError,
) -> tuple[Device, Resources] | None:
    """Return a device that uses less of the resource that ``error`` names, and its limits."""
    resource = error.overflow or "luts"
    planned = getattr(device.resources + device.estimate_routing_area(board), resource)
    for fraction in _OVERFLOW_FRACTIONS if error.overflow else _CONGESTION_FRACTIONS:
        lower_limits = replace(limits, **{resource: fraction * planned})
        with suppress(HardwareError, InputError):
            return plan_device(lower_limits), lower_limits
    return None


def _get_hint(device: Device) -> str:
    if device.parameters.lanes > 1:
        return f"Use fewer lanes than {device.parameters.lanes}."
    return f"Use fewer or smaller filters, fewer classes or {device.input_size_hint}."
