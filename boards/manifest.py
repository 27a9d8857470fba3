"""The schemas of a build's manifest, and their mapping to the types that the program uses.

The field names of these records are the stored keys, so they never change. A field that is added
to a released format needs a default that describes the earlier builds.
"""

from typing import Annotated, Any, Self

import msgspec
import numpy as np
from msgspec import Meta, Struct

from patchwire.boards.chips.base import Pin
from patchwire.boards.toolchain.build_flow import TimingSummary
from patchwire.errors import InputError
from patchwire.hw.plan import PlanParameters
from patchwire.hw.resources import Fabric, Resources
from patchwire.model.scanning.search import Search

from .board import Board
from .chips import FAMILIES
from .device import ScannerSpec

FORMAT_VERSION = 2

type Count = Annotated[int, Meta(ge=0)]
type PositiveCount = Annotated[int, Meta(ge=1)]
type Frequency = Annotated[float, Meta(gt=0)]
type Shape = tuple[PositiveCount, PositiveCount]


class PinRecord(Struct):
    site: str
    inverted: bool
    attrs: dict[str, str]

    @classmethod
    def from_pin(cls, pin: Pin) -> Self:
        return cls(pin.site, pin.inverted, dict(pin.attrs))

    def to_pin(self) -> Pin:
        return Pin(site=self.site, inverted=self.inverted, attrs=self.attrs)


class ChipRecord(Struct):
    part: str
    package: str
    speed: str


class BoardRecord(Struct):
    name: str
    family: str
    chip: ChipRecord
    link_hz: PositiveCount
    baud: PositiveCount
    divider: PositiveCount
    clock: PinRecord
    rx: PinRecord
    tx: PinRecord
    leds: list[PinRecord]
    held_high: list[PinRecord]
    usb_ids: tuple[tuple[int, int], ...]
    usb_interface: int | None
    loader: str | None
    flash_only: bool
    pulled_high: list[PinRecord] = []
    usb_description: str | None = None

    @classmethod
    def from_board(cls, board: Board) -> Self:
        return cls(
            name=board.name,
            family=board.chip.family,
            chip=ChipRecord(board.chip.part, board.chip.package, board.chip.speed),
            link_hz=board.link_hz,
            baud=board.baud,
            divider=board.divider,
            clock=PinRecord.from_pin(board.clock),
            rx=PinRecord.from_pin(board.rx),
            tx=PinRecord.from_pin(board.tx),
            leds=list(map(PinRecord.from_pin, board.leds)),
            held_high=list(map(PinRecord.from_pin, board.held_high)),
            usb_ids=board.usb_ids,
            usb_interface=board.usb_interface,
            loader=board.loader,
            flash_only=board.flash_only,
            pulled_high=list(map(PinRecord.from_pin, board.pulled_high)),
            usb_description=board.usb_description,
        )

    def to_board(self) -> Board:
        if self.family not in FAMILIES:
            raise InputError(f"chip family {self.family!r} is not one of {', '.join(FAMILIES)}")
        chip = self.chip
        return Board(
            name=self.name,
            chip=FAMILIES[self.family](part=chip.part, package=chip.package, speed=chip.speed),
            link_hz=self.link_hz,
            baud=self.baud,
            divider=self.divider,
            clock=self.clock.to_pin(),
            rx=self.rx.to_pin(),
            tx=self.tx.to_pin(),
            leds=tuple(pin.to_pin() for pin in self.leds),
            held_high=tuple(pin.to_pin() for pin in self.held_high),
            usb_ids=self.usb_ids,
            usb_interface=self.usb_interface,
            loader=self.loader,
            flash_only=self.flash_only,
            pulled_high=tuple(pin.to_pin() for pin in self.pulled_high),
            usb_description=self.usb_description,
        )


class FabricRecord(Struct):
    ram_shapes: Annotated[tuple[Shape, ...], Meta(min_length=1)]
    ram_output_register: bool
    lut_ram: bool
    bulk_ram_shape: Shape | None
    multiplier_bits: Count
    multipliers_per_dsp: Count
    adder_luts: tuple[float, float]
    shared_cells: bool

    @classmethod
    def from_fabric(cls, fabric: Fabric) -> Self:
        return cls(
            fabric.ram_shapes,
            fabric.ram_output_register,
            fabric.lut_ram,
            fabric.spram_shape,
            fabric.multiplier_bits,
            fabric.multipliers_per_dsp,
            fabric.adder_luts,
            fabric.shared_cells,
        )

    def to_fabric(self) -> Fabric:
        return Fabric(
            ram_shapes=self.ram_shapes,
            ram_output_register=self.ram_output_register,
            lut_ram=self.lut_ram,
            spram_shape=self.bulk_ram_shape,
            multiplier_bits=self.multiplier_bits,
            multipliers_per_dsp=self.multipliers_per_dsp,
            adder_luts=self.adder_luts,
            shared_cells=self.shared_cells,
        )


class ParametersRecord(Struct):
    lanes: PositiveCount
    passes: PositiveCount
    tick: PositiveCount
    mac_banks: Count
    dsps: Count
    bulk_weights: bool
    loadable: bool
    min_dsp_bits: Count = 3
    fold_classes: bool = False

    @classmethod
    def from_parameters(cls, parameters: PlanParameters) -> Self:
        return cls(
            parameters.lanes,
            parameters.pass_count,
            parameters.initiation_interval,
            parameters.mac_bank_mask,
            parameters.dsps,
            parameters.spram_weights,
            parameters.loadable,
            parameters.min_dsp_bits,
            parameters.fold_classes,
        )

    def to_parameters(self) -> PlanParameters:
        return PlanParameters(
            lanes=self.lanes,
            pass_count=self.passes,
            initiation_interval=self.tick,
            mac_bank_mask=self.mac_banks,
            dsps=self.dsps,
            spram_weights=self.bulk_weights,
            loadable=self.loadable,
            min_dsp_bits=self.min_dsp_bits,
            fold_classes=self.fold_classes,
        )


class ResourcesRecord(Struct):
    luts: Count
    ffs: Count
    brams: Count
    dsps: Count
    bulk_rams: Count

    @classmethod
    def from_resources(cls, resources: Resources) -> Self:
        return cls(
            round(resources.luts),
            round(resources.ffs),
            round(resources.brams),
            round(resources.dsps),
            round(resources.bulk_rams),
        )

    def to_resources(self) -> Resources:
        return Resources(
            luts=self.luts, ffs=self.ffs, brams=self.brams, dsps=self.dsps, bulk_rams=self.bulk_rams
        )


class TimingRecord(Struct):
    seed: int
    routed_mhz: Frequency
    limit_mhz: Frequency
    link_mhz: Frequency

    @classmethod
    def from_timing(cls, timing: TimingSummary) -> Self:
        return cls(timing.seed, timing.routed_mhz, timing.limit_mhz, timing.link_mhz)

    def to_timing(self) -> TimingSummary:
        return TimingSummary(
            seed=self.seed,
            routed_mhz=self.routed_mhz,
            limit_mhz=self.limit_mhz,
            link_mhz=self.link_mhz,
        )


class ScannerRecord(Struct):
    frame: Shape  # rows, columns
    window: Shape
    scales: tuple[float, ...]
    stride: PositiveCount
    cut: Count  # the index of the first stage that runs for each window

    @classmethod
    def from_spec(cls, spec: ScannerSpec) -> Self:
        search = spec.search
        assert spec.split_index is not None
        return cls(search.frame, search.window, search.scales, search.stride, spec.split_index)

    def to_spec(self) -> ScannerSpec:
        return ScannerSpec(Search.of(self.frame, self.window, self.scales, self.stride), self.cut)


class _CommonFields(Struct, tag_field="format"):
    board: BoardRecord
    fabric: FabricRecord
    choice: ParametersRecord
    features: bool
    scan: ScannerRecord | None
    cycles_per_image: PositiveCount
    resources: ResourcesRecord
    clock_mhz: Frequency
    placement: TimingRecord
    tools: dict[str, str]


class ManifestV1(_CommonFields, tag=1):
    """A build that was not verified, and that holds no netlist."""

    bitstream_sha256: str


class Manifest(_CommonFields, tag=FORMAT_VERSION):
    digests: dict[str, str]  # the SHA-256 of each file, by name


class _Header(Struct):
    format: int


def decode_manifest(data: bytes) -> Manifest:
    """Convert any format to the current one. Raise ``InputError`` with the reason if it fails."""
    try:
        if msgspec.json.decode(data, type=_Header).format > FORMAT_VERSION:
            raise InputError("a newer patchwire wrote it, so upgrade this one")
        manifest = msgspec.json.decode(data, type=Manifest | ManifestV1)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"it is damaged ({error})") from error
    if isinstance(manifest, Manifest):
        return manifest
    fields: dict[str, Any] = msgspec.structs.asdict(manifest)
    digests = {manifest.board.to_board().chip.bitstream_file: fields.pop("bitstream_sha256")}
    return Manifest(**fields, digests=digests)


def encode_manifest(manifest: Manifest) -> bytes:
    data = msgspec.json.encode(manifest, enc_hook=np.generic.item)
    return msgspec.json.format(data, indent=1) + b"\n"
