import enum
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import inf

from patchwire.hw.logic.circuit import Beat, Circuit
from patchwire.hw.resources import Fabric, Resources
from patchwire.hw.stream_format import StreamFormat, TileIndex
from patchwire.model.stages import Stage, Values

from .weight_store import Storage, WeightStore

_MAX_CACHED_UNITS = 2048


class Architecture(enum.Enum):
    LOGIC = "logic"
    FRAME_BUFFER = "frame buffer"
    LINE_BUFFERS = "line buffers"
    ADDER_GRAPH = "adder graph"
    FULL_ADDERS = "full adders"
    MAC_ARRAY = "MAC array"
    COMPARATORS = "comparators"
    COUNTERS = "counters"
    TABLES = "table look-ups"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


class UnsupportedError(Exception):
    """A unit does not support its input format or parameters. The message gives the reason."""


class TooLargeError(UnsupportedError):
    """A unit would exceed the resource budget or a size limit."""


@dataclass(frozen=True)
class UnitOptions:
    """The plan's settings for one unit."""

    fabric: Fabric
    max_luts: float
    dsps: float  # the DSP blocks that earlier units left unused
    min_dsp_bits: int
    use_mac_array: bool  # for a filter bank
    storage: Storage
    fold_classes: bool


class Unit(ABC):
    """Bit-exact hardware for one or two stages, from ``input_format`` to ``output_format``.

    A unit never stalls: it relies on the timing guarantees of ``input_format``, and the enclosing
    chain handles back-pressure. The constructor builds no hardware, so the planner can compare many
    units.
    """

    architecture: Architecture
    output_format: StreamFormat
    latency: int  # the maximum cycles from an image's last input beat to its last output beat
    step_count = 1  # busy cycles per beat
    parallel_product_count = 1  # per sum; a longer initiation interval would reduce it
    startup_cycles = 0  # from a reset until it can accept a beat
    max_lane_count: float = inf  # of the pipeline's input
    waits_for_rows = False  # whether ``latency`` includes waiting for later rows of the input
    weight_store: WeightStore | None = None

    def __init__(self, input_format: StreamFormat, fabric: Fabric, *stages: Stage) -> None:
        self.input_format, self.fabric, self.stages = input_format, fabric, stages

    @classmethod
    def from_stages(cls, input_format: StreamFormat, options: UnitOptions, *stages: Stage) -> Unit:
        """Return the unit for ``stages``. Override this if the constructor needs ``options``."""
        return get_cached_unit(cls, input_format, options.fabric, *stages)

    @classmethod
    def check_lane_count(cls, lane_count: int) -> None:
        """Raise ``UnsupportedError`` if ``lane_count`` exceeds ``max_lane_count``."""
        if lane_count > cls.max_lane_count:
            limit = format_count(int(cls.max_lane_count), "lane")
            raise UnsupportedError(
                f"a stage that needs {cls.architecture.value} allows at most {limit}"
            )

    @property
    def cluster_count(self) -> float:
        """The number of densely connected clusters that its logic forms; 0 if it is all local."""
        return 0

    @property
    def name(self) -> str:
        return self.stages[-1].name

    @property
    def busy_cycles(self) -> int:
        """The number of cycles per image in which it is active."""
        return max(self.input_format.beats * self.step_count, self.output_format.beats)

    @property
    def parallelism(self) -> str:
        """A description of its parallel operators, such as "8 multipliers"."""
        return format_count(self.input_format.values_per_beat, "value")

    @property
    def probe_bits(self) -> int:
        """The width of its debug probe: a transfer flag, then the output values."""
        return 1 + self.output_format.beat_bits

    def get_trigger_tile(self, tile: TileIndex) -> TileIndex:
        """Return the last input beat that output beat ``tile`` depends on."""
        return (
            tile
            if self.output_format.tile_counts == self.input_format.tile_counts
            else self.input_format.last_tile
        )

    def compute(self, values: Values) -> Values:
        """Return the golden model's output for this unit."""
        for stage in self.stages:
            values = stage.compute(values)
        return values

    @cached_property
    def estimated_resources(self) -> Resources:
        return self.estimate_resources()

    @abstractmethod
    def estimate_resources(self) -> Resources:
        """Return the estimated resources. ``estimated_resources`` caches the result."""

    @abstractmethod
    def build(self, c: Circuit, beat: Beat) -> Beat:
        """Add the logic to ``c``. Values are arrays of the stream formats' ``beat_shape``."""


@lru_cache(maxsize=_MAX_CACHED_UNITS)
def get_cached_unit(create_unit: Callable[..., Unit], *arguments: Hashable) -> Unit:
    """Return ``create_unit(*arguments)``. The plans of a search share units and their estimates."""
    return create_unit(*arguments)


def find_weight_store(units: Iterable[Unit]) -> WeightStore | None:
    return next((unit.weight_store for unit in units if unit.weight_store), None)
