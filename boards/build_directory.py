"""A finished build on disk. Its files have fixed names, and opening it executes none of them."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from patchwire.boards.link.host.driver import Driver
from patchwire.boards.link.host.transport import TransportSource
from patchwire.boards.toolchain.build_flow import TimingSummary
from patchwire.build_files import MANIFEST, MODEL, NETLIST
from patchwire.errors import InputError
from patchwire.hw.plan import Plan, PlanParameters
from patchwire.hw.resources import Fabric, Resources
from patchwire.hw.units.base import UnsupportedError
from patchwire.model.model import Model
from patchwire.model.model_file import is_model_file, load_model, serialise_model
from patchwire.outputs import write_atomically

from .board import Board
from .device import CoreDevice, CoreSpec, Device, DeviceSpec, ScannerSpec
from .manifest import (
    BoardRecord,
    FabricRecord,
    Manifest,
    ParametersRecord,
    ResourcesRecord,
    ScannerRecord,
    TimingRecord,
    decode_manifest,
    encode_manifest,
)


def compute_digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


@dataclass(eq=False)
class Build:
    directory: Path
    board: Board
    spec: DeviceSpec
    fabric: Fabric
    parameters: PlanParameters
    cycles_per_image: int
    resources: Resources  # as nextpnr counts them, with the link
    clock_mhz: float
    timing: TimingSummary
    tools: dict[str, str]  # versions by package
    digests: dict[str, str]  # SHA-256 by file name; format 1 has only the bitstream's

    @classmethod
    def open(cls, directory: str | Path) -> Build:
        directory = Path(directory)
        if not (directory / MANIFEST).is_file():
            reason = f"has no {MANIFEST}" if directory.exists() else "does not exist"
            raise InputError(f"{directory} {reason}. Give the output of `patchwire build`.")
        try:
            manifest = decode_manifest((directory / MANIFEST).read_bytes())
            build = cls(
                directory,
                manifest.board.to_board(),
                manifest.scan.to_spec() if manifest.scan else CoreSpec(manifest.features),
                manifest.fabric.to_fabric(),
                manifest.choice.to_parameters(),
                manifest.cycles_per_image,
                manifest.resources.to_resources(),
                manifest.clock_mhz,
                manifest.placement.to_timing(),
                manifest.tools,
                manifest.digests,
            )
            if build.clock_mhz > build.fmax_mhz:
                raise InputError("it is damaged (its clock does not meet timing)")
        except InputError as error:
            reason = str(error).rstrip(".")
            raise InputError(f"Cannot read {directory / MANIFEST}: {reason}.") from error
        return build

    def write_manifest(self) -> None:
        manifest = Manifest(
            board=BoardRecord.from_board(self.board),
            fabric=FabricRecord.from_fabric(self.fabric),
            choice=ParametersRecord.from_parameters(self.parameters),
            features=self.spec == CoreSpec(features=True),
            scan=ScannerRecord.from_spec(self.spec) if isinstance(self.spec, ScannerSpec) else None,
            cycles_per_image=self.cycles_per_image,
            resources=ResourcesRecord.from_resources(self.resources),
            clock_mhz=self.clock_mhz,
            placement=TimingRecord.from_timing(self.timing),
            tools=self.tools,
            digests=self.digests,
        )
        (self.directory / MANIFEST).write_bytes(encode_manifest(manifest))

    @cached_property
    def model(self) -> Model:
        return load_model(self.get_file(MODEL))

    @cached_property
    def device(self) -> Device:
        model = self.model  # outside of suppress(), which would hide an error in its file
        with suppress(UnsupportedError, TypeError, ValueError, LookupError, ArithmeticError):
            device = self.spec.restore_device(model, self.fabric, self.parameters)
            if device.cycles_per_image == self.cycles_per_image:
                return device
        raise InputError(
            f"{self.directory} is damaged, or was not built for its {MODEL}. Build it again."
        )

    def get_device[T: Device](self, device_type: type[T]) -> T:
        """Return ``device``. Raise ``InputError`` unless it is a ``device_type``."""
        if not isinstance(self.device, device_type):
            raise InputError(f"{self.directory} {self.device.usage}")
        return self.device

    @property
    def plan(self) -> Plan:
        """The core's plan. Raises ``InputError`` for any other device."""
        return self.get_device(CoreDevice).plan

    def create_driver(self, transport_source: TransportSource) -> Driver:
        return self.device.create_driver(transport_source, self.board.link_hz, self.clock_mhz * 1e6)

    def with_model(self, model: Model) -> Build:
        """Return a copy whose model differs only in its classifier's weights. No file changes."""
        device = self.get_device(CoreDevice)
        link = device.link_parameters
        if not link.word_bits:
            reason = "outputs features" if device.spec.features else "has constant weights"
            raise InputError(
                f"{self.directory} {reason}, so it cannot take new weights. Build the new model."
            )
        if link.with_design_id(model.pipeline).design_id != link.design_id:
            raise InputError(
                f"This model differs from the one in {self.directory} in more than its "
                "classifier's weights. Use `patchwire train --retrain`, or build this model."
            )
        copy = replace(self)
        copy.model = model
        return copy

    def replace_model(self, model: Model) -> None:
        """Store a model with the same design but other classifier weights, for the host to send."""
        with write_atomically(self.directory / MODEL, is_model_file, allow_build_file=True) as path:
            path.write_bytes(serialise_model(model))
        self.model = model
        vars(self).pop("device", None)

    @property
    def bitstream(self) -> Path:
        path = self.get_file(self.board.chip.bitstream_file)
        if not self.is_intact(path.name):
            raise InputError(f"{path} is damaged, or belongs to another build. Build it again.")
        return path

    @property
    def is_verified(self) -> bool:
        """Whether the bitstream is the file that passed verification when it was built."""
        return self.has_netlist and self.is_intact(self.board.chip.bitstream_file)

    @property
    def has_netlist(self) -> bool:
        """False for format 1, whose builds were not verified."""
        return NETLIST in self.digests

    @property
    def fmax_mhz(self) -> float:
        return self.timing.fmax_mhz

    @property
    def images_per_s(self) -> float:
        """The device's rate. The rate through the link is far lower."""
        return self.clock_mhz * 1e6 / self.cycles_per_image

    def get_summary(self) -> dict[str, Any]:
        return {
            "board": self.board.name,
            "bitstream": self.bitstream,
            "lanes": self.parameters.lanes,
            "cycles_per_image": self.cycles_per_image,
            **self.resources.counts(),
            "clock_mhz": self.clock_mhz,
            "fmax_mhz": self.fmax_mhz,
            "images_per_s": self.images_per_s,
            "verified": self.is_verified,
        }

    def is_intact(self, name: str) -> bool:
        return self.digests.get(name) == compute_digest(self.get_file(name))

    def read_text(self, name: str) -> str:
        return self.get_file(name).read_text(encoding="utf-8", errors="replace")

    def get_file(self, name: str) -> Path:
        if not (path := self.directory / name).is_file():
            raise InputError(f"{path} is missing. Build it again.")
        return path
