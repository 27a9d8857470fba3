"""A board as plain data, so that opening a build runs no user code."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from amaranth.build import DiffPairs, Pins, ResourceError

from patchwire.boards.chips.base import Pin, validate_tokens
from patchwire.errors import InputError
from patchwire.hw.resources import Budget

from .chips import FAMILIES, Chip

_MIN_CLOCKS_PER_BIT = 4
_MAX_LINK_HZ = 30e6  # the link meets timing at this frequency on every family


@dataclass(frozen=True)
class Board:
    name: str
    chip: Chip
    link_hz: int  # the oscillator's frequency divided by ``divider``
    baud: int
    clock: Pin
    rx: Pin
    tx: Pin
    leds: tuple[Pin, ...] = ()
    held_high: tuple[Pin, ...] = ()
    usb_ids: tuple[tuple[int, int], ...] = ()  # the serial port's vendor and product
    usb_interface: int | None = None  # the serial port's index, if the USB chip has several
    loader: str | None = None  # the board's name in openFPGALoader
    flash_only: bool = False
    divider: int = 1  # a power of two
    pulled_high: tuple[Pin, ...] = ()  # inputs with a weak pull-up
    usb_description: str | None = None  # text in the programmer's USB string descriptors

    def __post_init__(self) -> None:
        validate_tokens("board name", self.name, *filter(None, [self.loader]))
        if not 0 < self.baud * _MIN_CLOCKS_PER_BIT <= self.link_hz < math.inf:
            raise InputError(
                f"{self.name} cannot run at {self.baud} baud: its link's clock allows "
                f"at most {self.link_hz // _MIN_CLOCKS_PER_BIT}."
            )

    @classmethod
    def from_platform(
        cls,
        platform: Any,
        name: str,
        baud: int = 115_200,
        held_high: Sequence[str] = (),
        pulled_high: Sequence[str] = (),
        **settings: Any,
    ) -> Board:
        """Describe an amaranth-boards platform that has an oscillator and a ``uart`` resource.

        ``held_high`` names pins to drive high, as ``"resource"`` or ``"resource.subsignal"``, and
        ``pulled_high`` pins that only get a weak pull-up.
        ``settings`` are the remaining fields: ``loader``, ``usb_ids`` and so on.
        """
        families = [
            family for family in FAMILIES.values() if isinstance(platform, family.platform_type)
        ]
        if not families:
            raise InputError(f"{name} needs the platform of an ECP5, iCE40 or Gowin board.")
        try:
            oscillator = platform.lookup(platform.default_clk).clock
        except ResourceError:
            oscillator = None
        if oscillator is None:
            raise InputError(f"{name} needs a default_clk resource with a Clock(...): a crystal.")
        led_indices = sorted(index for kind, index in platform.resources if kind == "led")
        divider, min_link_hz = 1, max(_MAX_LINK_HZ / 2, baud * _MIN_CLOCKS_PER_BIT)
        while oscillator.frequency / (2 * divider) > min_link_hz:
            divider *= 2
        return cls(
            name,
            families[0].from_platform(platform),
            round(oscillator.frequency / divider),
            baud,
            clock=_resolve_pin(platform, platform.default_clk),
            rx=_resolve_pin(platform, "uart.rx"),
            tx=_resolve_pin(platform, "uart.tx"),
            leds=tuple(_resolve_pin(platform, "led", index) for index in led_indices[:3]),
            held_high=tuple(_resolve_pin(platform, path) for path in held_high),
            divider=divider,
            pulled_high=tuple(
                replace(pin, attrs={**pin.attrs, **families[0].pull_up_attributes})
                for pin in (_resolve_pin(platform, path) for path in pulled_high)
            ),
            **settings,
        )

    @property
    def oscillator_mhz(self) -> float:
        return self.link_hz * self.divider / 1e6

    @property
    def budget(self) -> Budget:
        return self.chip.budget

    @property
    def primitives(self) -> Chip:
        """The platform that supplies the chip's blocks during elaboration."""
        return self.chip

    @property
    def simulation_models(self) -> list[Path]:
        return self.chip.simulation_models

    @property
    def pins(self) -> dict[str, Pin]:
        """The pins, keyed by the top level's port names."""
        return {
            **{"oscillator": self.clock, "rx": self.rx, "tx": self.tx},
            **{f"led{index}": pin for index, pin in enumerate(self.leds)},
            **{f"high{index}": pin for index, pin in enumerate(self.held_high)},
            **{f"pull{index}": pin for index, pin in enumerate(self.pulled_high)},
        }


def _resolve_pin(platform: Any, path: str, index: int = 0) -> Pin:
    name, _, subsignal = path.partition(".")
    if (name, index) not in platform.resources:
        raise InputError(
            f"{type(platform).__name__} has no {name} resource. "
            "Give it one with platform.add_resources([...])."
        )
    resource = signal = platform.lookup(name, index)
    if subsignal:
        signal = next((io for io in resource.ios if getattr(io, "name", "") == subsignal), resource)
    pins = signal.ios[0]
    inverted = getattr(pins, "invert", False)
    if isinstance(pins, DiffPairs) and any(
        f.has_differential_inputs and isinstance(platform, f.platform_type)
        for f in FAMILIES.values()
    ):
        pins = pins.p  # its IO_TYPE implies the negative pin
    if not isinstance(pins, Pins) or len(pins) != 1:
        raise InputError(f"{path} of {type(platform).__name__} is not one single-ended pin.")
    connectors = dict(pin for connector in platform.connectors.values() for pin in connector)
    attrs = {**resource.attrs, **signal.attrs}
    attrs = {key: value(platform) if callable(value) else value for key, value in attrs.items()}
    settings = {key: str(value) for key, value in attrs.items() if value is not None}
    return Pin(pins.map_names(connectors, resource)[0], inverted, settings)
