"""A core's plan: the units of a pipeline, their throughput and their resources."""

from dataclasses import dataclass, replace
from functools import cached_property

from patchwire.errors import InputError
from patchwire.hw.logic.fifo import MAX_REGISTER_DEPTH, estimate_fifo_resources
from patchwire.hw.logic.mac_array import MIN_DSP_BITS
from patchwire.hw.logic.primitives import RamKind
from patchwire.hw.units.argmax import ArgmaxUnit, RunningArgmaxUnit
from patchwire.hw.units.base import (
    Architecture,
    TooLargeError,
    Unit,
    UnitOptions,
    UnsupportedError,
    find_weight_store,
    format_count,
    get_cached_unit,
)
from patchwire.hw.units.replay import ReplayUnit
from patchwire.hw.units.selection import check_has_hardware, select_unit_types
from patchwire.hw.units.weight_store import Storage, WeightStore
from patchwire.model.pipeline import Pipeline
from patchwire.model.subpipeline import StageChain

from .ports import Ports
from .resources import Fabric, Resources
from .stream_format import StreamFormat

# The latency that the core's own registers and FIFOs add to that of the units.
_INTERFACE_LATENCY_CYCLES = 10
MAX_PORT_BITS = 65_000  # Amaranth's limit is 65,536.


@dataclass(frozen=True)
class PlanParameters:
    """The parallelism, folding and resource binding that the planner selects."""

    lanes: int = 1  # pixels per beat
    pass_count: int = 1  # replays of each image, each for one group of the filters and maps
    initiation_interval: int = 1  # cycles per beat, over which MAC arrays serialise their taps
    mac_bank_mask: int = 0  # a bit for each filter bank, set if it is a MAC array
    dsps: int = 0  # DSP blocks to allocate, in pipeline order
    spram_weights: bool = False
    loadable: bool = False
    min_dsp_bits: int = MIN_DSP_BITS  # the minimum width of filter taps that use DSP blocks
    fold_classes: bool = False  # whether classes are time-multiplexed, with one score per beat

    @property
    def cycles_per_beat(self) -> int:
        return self.pass_count * self.initiation_interval


@dataclass(frozen=True)
class UnitSummary:
    """One row of a plan's table."""

    name: str
    architecture: Architecture
    parallelism: str
    cycles: int  # busy cycles per image
    resources: Resources
    bottleneck: bool


def get_tile_shape(pipeline: StageChain, lanes: int) -> tuple[int, int] | None:
    """Return the rows and columns of a beat of ``lanes`` pixels, or None if it does not tile."""
    rows, columns, _ = pipeline.input_spec.shape
    if columns % lanes == 0:
        return 1, lanes
    whole_rows = lanes % columns == 0 and rows * columns % lanes == 0
    return (lanes // columns, columns) if whole_rows else None


def get_lane_counts(pipeline: StageChain) -> list[int]:
    rows, columns, _ = pipeline.input_spec.shape
    counts = [*range(1, columns), *range(columns, rows * columns + 1, columns)]
    return [count for count in counts if get_tile_shape(pipeline, count)]


def _create_units(
    pipeline: StageChain,
    input_format: StreamFormat,
    fabric: Fabric,
    parameters: PlanParameters,
    max_luts: float,
) -> list[Unit]:
    """Return the stages' units, with a frame replay if folded and an argmax after a classifier."""
    selections = select_unit_types(pipeline, parameters.mac_bank_mask)
    # Check before creating any unit, since optimising a wide filter bank is slow.
    for selection in selections:
        selection.unit_type.check_lane_count(parameters.lanes)
    ram_kind = RamKind.SPRAM if parameters.spram_weights else RamKind.BLOCK
    unused_dsps = float(parameters.dsps)
    units: list[Unit] = []
    for unit_type, stages, use_mac_array in selections:
        options = UnitOptions(
            fabric=fabric,
            max_luts=max_luts,
            dsps=unused_dsps,
            min_dsp_bits=parameters.min_dsp_bits,
            use_mac_array=use_mac_array,
            storage=Storage(ram_kind, parameters.loadable),
            fold_classes=parameters.fold_classes,
        )
        unit = unit_type.from_stages(input_format, options, *stages)
        unused_dsps -= unit.estimated_resources.dsps
        units.append(unit)
        if len(units) == 1 and parameters.pass_count > 1:
            units.append(
                get_cached_unit(ReplayUnit, unit.output_format, fabric, parameters.pass_count)
            )
        input_format = units[-1].output_format
    if pipeline.classifier:
        argmax_type = RunningArgmaxUnit if parameters.fold_classes else ArgmaxUnit
        units.append(argmax_type(input_format, fabric))
    return units


@dataclass(frozen=True, eq=False)
class Plan[P: StageChain = Pipeline]:
    pipeline: P
    fabric: Fabric
    parameters: PlanParameters
    units: tuple[Unit, ...]

    @classmethod
    def from_pipeline(
        cls,
        pipeline: P,
        fabric: Fabric,
        parameters: PlanParameters,
        max_luts: float = float("inf"),
    ) -> Plan[P]:
        """Raise ``UnsupportedError`` for invalid ``parameters`` or a unit above ``max_luts``."""
        check_has_hardware(pipeline)
        tile = get_tile_shape(pipeline, parameters.lanes)
        if tile is None:
            raise UnsupportedError(
                f"the image does not divide into beats of {parameters.lanes} pixels"
            )
        input_format = StreamFormat.from_spec(
            pipeline.input_spec, tile, parameters.initiation_interval
        )
        if 8 * input_format.values_per_beat > MAX_PORT_BITS:
            raise TooLargeError(f"a beat would have more than {MAX_PORT_BITS:,} bits")
        units = _create_units(pipeline, input_format, fabric, parameters, max_luts)
        if units[-1].probe_bits > MAX_PORT_BITS:
            raise TooLargeError(f"a beat of results would have more than {MAX_PORT_BITS:,} bits")
        return cls(pipeline, fabric, parameters, tuple(units))

    def with_weight_ports(self, enabled: bool) -> Plan[P]:
        """Return this plan with weight ports or, if its RAM can be initialised, without them."""
        if enabled and not self.weight_store:
            raise InputError("A core that sends out features has no weights to load.")
        parameters = replace(self.parameters, loadable=enabled or self.requires_weight_loading)
        return (
            self
            if parameters == self.parameters
            else Plan.from_pipeline(self.pipeline, self.fabric, parameters)
        )

    @cached_property
    def ports(self) -> Ports:
        has_scores = self.pipeline.classifier is not None
        return Ports(
            self.units[0].input_format, self.units[-1 - has_scores].output_format, has_scores
        )

    @property
    def cycles_per_image(self) -> int:
        return self.ports.beats_in * self.parameters.cycles_per_beat

    @property
    def _pipeline_latency(self) -> int:
        return sum(unit.latency for unit in self.units) + _INTERFACE_LATENCY_CYCLES

    @property
    def latency(self) -> int:
        """The maximum number of cycles from an image's first input beat to its last output beat."""
        startup_cycles = max(unit.startup_cycles for unit in self.units)
        return startup_cycles + self.cycles_per_image + self._pipeline_latency

    @cached_property
    def trigger_beat_index(self) -> int:
        """The last input beat that the result depends on. Later beats are unused edge pixels."""
        tile = self.units[-1].output_format.last_tile
        for unit in reversed(self.units):
            tile = unit.get_trigger_tile(tile)
        return tile[0] * self.ports.input_format.tile_counts[1] + tile[1]

    @property
    def uncounted_image_count(self) -> int:
        """The number of images that can end too shortly before a trigger beat to be counted."""
        cycles_since_image_end = (self.trigger_beat_index + 1) * self.parameters.initiation_interval
        return max((2 - cycles_since_image_end) // self.cycles_per_image + 1, 0)

    @property
    def max_images_in_flight(self) -> int:
        """The maximum number of images between trigger beat and result, at full rate."""
        remaining_cycles = (
            self.ports.beats_in - 1 - self.trigger_beat_index
        ) * self.parameters.initiation_interval
        later_image_count = (remaining_cycles + self._pipeline_latency) // self.cycles_per_image
        return later_image_count + 1 + self.uncounted_image_count

    @property
    def result_fifo_depth(self) -> int:
        """The depth of the score FIFO. An argmax that holds its result replaces one entry."""
        last_unit = self.units[-1]
        if isinstance(last_unit, RunningArgmaxUnit):
            return self.max_images_in_flight * self.ports.beats_out
        if not isinstance(last_unit, ArgmaxUnit):
            return 0
        return self.max_images_in_flight - (
            last_unit.holds_result and self.max_images_in_flight - 1 <= MAX_REGISTER_DEPTH
        )

    @property
    def probe_bits(self) -> int:
        return sum(unit.probe_bits for unit in self.units)

    @property
    def label_bits(self) -> int:
        return (self.pipeline.output.depth - 1).bit_length()

    @property
    def weight_store(self) -> WeightStore | None:
        return find_weight_store(self.units)

    @property
    def requires_weight_loading(self) -> bool:
        """Whether the weights are in a RAM that a bitstream cannot initialise."""
        return self.parameters.spram_weights

    @cached_property
    def unit_summaries(self) -> tuple[UnitSummary, ...]:
        estimates = [unit.estimated_resources for unit in self.units]
        # Of the busiest units, the largest is the one that limits the throughput.
        bottleneck_index = max(
            range(len(estimates)),
            key=lambda index: (self.units[index].busy_cycles, estimates[index].luts),
        )
        summaries = [
            UnitSummary(
                unit.name,
                unit.architecture,
                unit.parallelism,
                unit.busy_cycles,
                estimate,
                index == bottleneck_index,
            )
            for index, (unit, estimate) in enumerate(zip(self.units, estimates, strict=True))
        ]
        lanes, beats = format_count(self.ports.lanes, "lane"), self.ports.beats_in
        return (
            *summaries,
            UnitSummary(
                "streams",
                Architecture.LOGIC,
                lanes,
                beats,
                self._estimate_interface_resources(),
                False,
            ),
        )

    def _estimate_interface_resources(self) -> Resources:
        """Estimate the framer, the rate limiter and the FIFOs."""
        counter_bits = self.ports.beats_in.bit_length() + self.max_images_in_flight.bit_length()
        counter_bits += self.cycles_per_image.bit_length() * (self.parameters.pass_count > 1)
        total = Resources(2 * counter_bits + 30, counter_bits + 10)
        total += estimate_fifo_resources(self.fabric, 1, self.max_images_in_flight)
        width = self.label_bits + self.ports.output_format.values_per_beat * self.ports.score_bits
        return total + estimate_fifo_resources(self.fabric, width, self.result_fifo_depth)

    @cached_property
    def resources(self) -> Resources:
        return sum((summary.resources for summary in self.unit_summaries), Resources())
