"""The device that a build holds: a core, which takes images, or a scanner, which takes frames.

A ``DeviceSpec`` specifies the device for a model, and planning it gives a ``Device``. A new
kind of device is a subclass of each, and a record in the manifest.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, override

from amaranth.lib import wiring

from patchwire.boards.link.gateware.device import (
    MODULE,
    Bridge,
    estimate_bridge_resources,
    estimate_link_resources,
)
from patchwire.boards.link.host.connection import Connection
from patchwire.boards.link.host.driver import Driver
from patchwire.boards.link.host.scanner_connection import ScannerConnection
from patchwire.boards.link.host.transport import TransportSource
from patchwire.boards.link.parameters import LinkParameters
from patchwire.boards.toolchain.clocks import select_initial_clock
from patchwire.build_files import DEVICE, TOP_LEVEL
from patchwire.errors import InputError
from patchwire.hw import export, planner
from patchwire.hw.congestion import estimate_routing_area
from patchwire.hw.core import Core
from patchwire.hw.plan import Plan, PlanParameters, UnitSummary
from patchwire.hw.planner import Lanes
from patchwire.hw.resources import Fabric, Resources
from patchwire.hw.scanner import Scanner, ScanPlan, plan_scanner
from patchwire.hw.scanner import export as scanner_export
from patchwire.hw.scanner.front_end import get_frame_rescale
from patchwire.hw.scanner.results import ResultFormat
from patchwire.hw.units.base import Architecture, format_count
from patchwire.hw.verilog import to_verilog
from patchwire.model.model import Model
from patchwire.model.pipeline import Pipeline
from patchwire.model.scanning.detection import get_threshold
from patchwire.model.scanning.search import Scales, Search
from patchwire.model.subpipeline import Subpipeline
from patchwire.model.task import Task
from patchwire.progress import track_task

from .board import Board
from .planning import NO_LIMITS, get_usable_budget, plan_for
from .top import generate_top_verilog

DEFAULT_FRAME = (240, 320)  # rows, columns
_FRAME_BUFFER_COUNT = 1  # the link buffers the next frame


@dataclass(frozen=True)
class StreamSizes:
    """The widths of a device's streams, and their beats for each image."""

    bits_in: int
    beats_in: int
    bits_out: int
    beats_out: int
    score_bits: int
    has_variable_length: bool = False  # whether beats_out is only a maximum


@dataclass(frozen=True, eq=False)
class Device[P: (Plan, ScanPlan), D: Driver](ABC):
    """Planned hardware. In the members' names, an image is one input: for a scanner, a frame."""

    plan: P

    name: ClassVar[str]
    input_name: ClassVar[str]
    module_name: ClassVar[str]  # of the exported Verilog
    usage: ClassVar[str]  # follows the build's path when a command needs another kind of device
    input_size_hint: ClassVar[str]  # completes "Use ..." when the design is too large

    @property
    @abstractmethod
    def output_name(self) -> str:
        """The noun for one of the values that are compared with the golden model's."""

    @property
    @abstractmethod
    def spec(self) -> DeviceSpec:
        """With ``fabric`` and ``parameters``, this is enough to restore the device."""

    @property
    @abstractmethod
    def classifier_plan(self) -> Plan | Plan[Subpipeline]:
        """The plan of the pipeline that ends in the device's scores or features."""

    @property
    @abstractmethod
    def cycles_per_image(self) -> int: ...

    @property
    @abstractmethod
    def stream_sizes(self) -> StreamSizes: ...

    @property
    @abstractmethod
    def unit_summaries(self) -> tuple[UnitSummary, ...]: ...

    @property
    @abstractmethod
    def link_parameters(self) -> LinkParameters: ...

    @property
    @abstractmethod
    def link_resources(self) -> Resources:
        """The estimate that planning reserved for the link."""

    @abstractmethod
    def with_weight_ports(self, enabled: bool) -> Device[P, D]: ...

    @abstractmethod
    def create_component(self) -> wiring.Component: ...

    @abstractmethod
    def generate_verilog(self, platform: Any = None) -> str:
        """Return module ``module_name``: the device without the link, with AXI4-Stream ports."""

    @abstractmethod
    def export_verilog(self, path: Path, platform: Any = None) -> Path | None:
        """Write that module to ``path``. Return the weights' file, if any."""

    @abstractmethod
    def create_driver(
        self, transport_source: TransportSource, link_hz: float, core_hz: float
    ) -> D: ...

    @property
    def fabric(self) -> Fabric:
        return self.classifier_plan.fabric

    @property
    def parameters(self) -> PlanParameters:
        return self.classifier_plan.parameters

    @property
    def resources(self) -> Resources:
        """The estimate, including the link."""
        return self.plan.resources + self.link_resources

    def estimate_routing_area(self, board: Board) -> Resources:
        return estimate_routing_area(self.plan.units, board.chip.max_dense_luts)

    def describe_rate(self) -> str:
        return f"{self.cycles_per_image:,} cycles per {self.input_name}"

    def get_summary(self) -> dict[str, int]:
        return {
            "lanes": self.parameters.lanes,
            "cycles_per_image": self.cycles_per_image,
            "latency_cycles": self.plan.latency,
        }

    def create_bridge(self) -> Bridge:
        """Return the device behind the link."""
        return Bridge(self.create_component(), self.link_parameters)

    def generate_bridge_verilog(self, platform: Any = None) -> str:
        """Return the Verilog that is both synthesised and run as the virtual board."""
        return to_verilog(self.create_bridge(), MODULE, platform=platform)

    def generate_sources(self, board: Board) -> dict[str, str]:
        """Return the Verilog of a build, by file name."""
        with track_task("Writing the Verilog"):
            return {
                DEVICE: self.generate_bridge_verilog(board.primitives),
                TOP_LEVEL: generate_top_verilog(board, select_initial_clock(board)),
            }


class CoreDevice(Device[Plan, Connection]):
    name = "core"
    input_name = "image"
    module_name = export.MODULE_NAME
    usage = "labels single images. For a scanner, build a detector such as mnist-detector."
    input_size_hint = "smaller images"

    @property
    @override
    def output_name(self) -> str:
        return "feature" if self.spec.features else "score"

    @property
    @override
    def spec(self) -> CoreSpec:
        return CoreSpec(features=not self.plan.ports.has_scores)

    @property
    @override
    def classifier_plan(self) -> Plan:
        return self.plan

    @property
    @override
    def cycles_per_image(self) -> int:
        return self.plan.cycles_per_image

    @property
    @override
    def stream_sizes(self) -> StreamSizes:
        ports = self.plan.ports
        return StreamSizes(
            ports.bits_in, ports.beats_in, ports.bits_out, ports.beats_out, ports.score_bits
        )

    @property
    @override
    def unit_summaries(self) -> tuple[UnitSummary, ...]:
        return self.plan.unit_summaries

    @cached_property
    @override
    def link_parameters(self) -> LinkParameters:
        return LinkParameters.from_plan(self.plan)

    @property
    @override
    def link_resources(self) -> Resources:
        return estimate_link_resources(
            self.plan.pipeline, self.parameters.lanes, self.fabric, self.parameters.fold_classes
        )

    @override
    def with_weight_ports(self, enabled: bool) -> CoreDevice:
        return CoreDevice(self.plan.with_weight_ports(enabled))

    @override
    def create_component(self) -> Core:
        return Core(self.plan)

    @override
    def generate_verilog(self, platform: Any = None) -> str:
        return export.core_verilog(self.plan, platform)

    @override
    def export_verilog(self, path: Path, platform: Any = None) -> Path | None:
        return export.export_core(self.plan, path, platform)

    @override
    def create_driver(
        self, transport_source: TransportSource, link_hz: float, core_hz: float
    ) -> Connection:
        return Connection(transport_source, self.plan, link_hz, core_hz)


class ScannerDevice(Device[ScanPlan, ScannerConnection]):
    name = "scanner"
    input_name = "frame"
    module_name = scanner_export.MODULE_NAME
    usage = "is a scanner. Use it with `patchwire scan`."
    input_size_hint = "a smaller --frame"

    @property
    def search(self) -> Search:
        return self.plan.front_end.search

    @property
    @override
    def output_name(self) -> str:
        return "window"

    @property
    @override
    def spec(self) -> ScannerSpec:
        return ScannerSpec(self.search, self.plan.front_end.split.stage_index)

    @property
    @override
    def classifier_plan(self) -> Plan[Subpipeline]:
        return self.plan.per_window_plan

    @property
    @override
    def cycles_per_image(self) -> int:
        return self.plan.cycles_per_frame

    @property
    @override
    def stream_sizes(self) -> StreamSizes:
        frame, results = self.plan.front_end.rescale.input_spec, self.plan.results
        return StreamSizes(
            8 * frame.depth,
            frame.rows * frame.columns,
            results.bits,
            len(self.search) + 1,
            results.hit["score"].width,
            has_variable_length=True,
        )

    @property
    @override
    def unit_summaries(self) -> tuple[UnitSummary, ...]:
        front_end, window_plan = self.plan.front_end, self.classifier_plan
        front_end_cycles = int(front_end.get_row_cycles().sum())
        window_cycles = len(self.search) * window_plan.cycles_per_image
        slowest_unit = next(unit for unit in window_plan.unit_summaries if unit.bottleneck)
        return (
            UnitSummary(
                "frame buffer, downscaler, shared filters",
                Architecture.LOGIC,
                format_count(1, "lane"),
                front_end_cycles,
                front_end.resources,
                front_end_cycles > window_cycles,
            ),
            UnitSummary(
                "each window's classifier",
                slowest_unit.architecture,
                format_count(self.parameters.lanes, "lane"),
                window_cycles,
                window_plan.resources,
                front_end_cycles <= window_cycles,
            ),
        )

    @cached_property
    @override
    def link_parameters(self) -> LinkParameters:
        model, fill = self.plan.front_end.model, self.plan.front_end.fill_values
        parameters = _create_scanner_link_parameters(
            model, self.search, self.fabric, self.cycles_per_image, self.plan.latency
        )
        return parameters.with_design_id(model.pipeline, self.search, model.threshold, fill)

    @property
    @override
    def link_resources(self) -> Resources:
        return estimate_bridge_resources(self.link_parameters)

    @override
    def with_weight_ports(self, enabled: bool) -> ScannerDevice:
        if enabled:
            raise InputError(
                "A scanner has no weight ports, so --loadable needs --window-classifier."
            )
        return self

    @override
    def describe_rate(self) -> str:
        return f"at most {super().describe_rate()} of {len(self.search):,} windows"

    @override
    def get_summary(self) -> dict[str, int]:
        return super().get_summary() | {"windows": len(self.search)}

    @override
    def create_component(self) -> Scanner:
        return Scanner(self.plan)

    @override
    def generate_verilog(self, platform: Any = None) -> str:
        return scanner_export.generate_scanner_verilog(self.plan, platform)

    @override
    def export_verilog(self, path: Path, platform: Any = None) -> None:
        scanner_export.export_scanner(self.plan, path, platform)

    @override
    def create_driver(
        self, transport_source: TransportSource, link_hz: float, core_hz: float
    ) -> ScannerConnection:
        return ScannerConnection(
            transport_source, self.plan, self.link_parameters, link_hz, core_hz
        )


def _create_scanner_link_parameters(
    model: Model, search: Search, fabric: Fabric, cycles_per_frame: int = 1, latency: int = 1
) -> LinkParameters:
    pixels = get_frame_rescale(model, search)
    bits_out = ResultFormat(search, model.pipeline.output).bits
    return LinkParameters(
        fabric,
        pixels,
        pixels.input_spec.depth,
        bits_out,
        len(search) + 1,
        cycles_per_frame,
        latency,
    )


class DeviceSpec(ABC):
    """Which device to make of a model. It does not depend on the board."""

    @abstractmethod
    def plan_device(
        self, model: Model, board: Board | None, lanes: Lanes = 1, limits: Resources = NO_LIMITS
    ) -> Device:
        """Plan within ``limits`` and what the link leaves of ``board``, if there is a board."""

    @abstractmethod
    def restore_device(self, model: Model, fabric: Fabric, parameters: PlanParameters) -> Device:
        """Repeat an earlier plan. Raise ``UnsupportedError`` if it is invalid for ``model``."""

    @abstractmethod
    def format_options(self, model: Model) -> list[str]:
        """Return the options of ``patchwire build`` that select this device."""


@dataclass(frozen=True)
class CoreSpec(DeviceSpec):
    features: bool = False  # whether the core outputs features instead of scores

    @override
    def plan_device(
        self, model: Model, board: Board | None, lanes: Lanes = 1, limits: Resources = NO_LIMITS
    ) -> CoreDevice:
        pipeline = self._select_pipeline(model)
        if board is None:
            return CoreDevice(planner.plan(pipeline, lanes=lanes))
        return CoreDevice(plan_for(pipeline, board, lanes, limits))

    @override
    def restore_device(
        self, model: Model, fabric: Fabric, parameters: PlanParameters
    ) -> CoreDevice:
        return CoreDevice(Plan.from_pipeline(self._select_pipeline(model), fabric, parameters))

    @override
    def format_options(self, model: Model) -> list[str]:
        is_detector = model.task is Task.DETECTION
        return ["--window-classifier"] * is_detector + ["--features"] * self.features

    def _select_pipeline(self, model: Model) -> Pipeline:
        return model.pipeline.features if self.features else model.pipeline


@dataclass(frozen=True)
class ScannerSpec(DeviceSpec):
    search: Search
    split_index: int | None = None  # of the first per-window stage; planning selects it

    @classmethod
    def from_model(
        cls,
        model: Model,
        frame: tuple[int, int] = DEFAULT_FRAME,
        scales: Scales = None,
        stride: int | None = None,
    ) -> ScannerSpec:
        """``frame`` is (rows, columns). Raise ``InputError`` unless ``model`` is a detector."""
        get_threshold(model)
        return cls(Search.of(frame, model.pipeline.input_spec.shape, scales, stride))

    @override
    def plan_device(
        self, model: Model, board: Board | None, lanes: Lanes = 1, limits: Resources = NO_LIMITS
    ) -> ScannerDevice:
        budget = None
        if board is not None:
            budget = get_usable_budget(board, limits)
            link = _create_scanner_link_parameters(model, self.search, budget.fabric)
            available = budget.available + estimate_bridge_resources(link) * -1
            budget = replace(budget, available=available)
        return ScannerDevice(plan_scanner(model, self.search, budget, lanes, _FRAME_BUFFER_COUNT))

    @override
    def restore_device(
        self, model: Model, fabric: Fabric, parameters: PlanParameters
    ) -> ScannerDevice:
        assert self.split_index is not None
        return ScannerDevice(
            ScanPlan.from_model(
                model, self.search, fabric, parameters, self.split_index, _FRAME_BUFFER_COUNT
            )
        )

    @override
    def format_options(self, model: Model) -> list[str]:
        (rows, columns), stride = self.search.frame, self.search.stride
        scales = ",".join(str(float(scale)) for scale in self.search.scales)
        return ["--frame", f"{columns}x{rows}", "--stride", str(stride), "--scales", scales]


def create_default_spec(model: Model) -> DeviceSpec:
    """A detector becomes a scanner of ``DEFAULT_FRAME``, and any other model a core."""
    return ScannerSpec.from_model(model) if model.task is Task.DETECTION else CoreSpec()
