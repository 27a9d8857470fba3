"""The parameters that both ends of the link share: a core's ports, timing and design ID."""

from dataclasses import dataclass, replace

import numpy as np

from patchwire.errors import InputError
from patchwire.hw.logic.primitives import RamKind
from patchwire.hw.plan import Plan
from patchwire.hw.resources import Fabric
from patchwire.hw.stream_format import ceil_div
from patchwire.model.pipeline import Pipeline
from patchwire.model.stages import Rescale

from .design_id import compute_design_id
from .protocol import (
    CHECKSUM_BITS,
    CRC_BYTES,
    CYCLE_BITS,
    MAX_REPLY_DATA_BYTES,
    PART_BITS,
    REQUEST_HEADER_BYTES,
)

LEAF_BITS = 32  # the data bits that each copy of a control signal drives

_LUT_RAM_ROWS = 16
_BLOCK_RAMS_PER_BANK = 4
_RESULT_BYTE_LIMIT = MAX_REPLY_DATA_BYTES << PART_BITS
_REQUEST_OVERHEAD_BYTES = REQUEST_HEADER_BYTES + CRC_BYTES


@dataclass(frozen=True)
class LinkParameters:
    fabric: Fabric
    pixels: Rescale  # the core's first stage, which the host applies to save bytes
    samples_per_beat: int
    bits_out: int
    beats_out: int  # at most
    cycles_per_image: int
    latency: int
    word_bits: int = 0  # of the classifier's weights, if they can be loaded
    weight_address_bits: int = 0
    can_stall: bool = True  # whether the core's input may stall although its output does not
    design_id: int = 0
    access_cycles: int = 0  # of the core's clock, for the handshake of one word of weights

    def __post_init__(self) -> None:
        if self.result_bytes >= _RESULT_BYTE_LIMIT:
            raise InputError(
                f"Each image would send back {self.result_bytes:,} bytes, and the link carries "
                f"fewer than {_RESULT_BYTE_LIMIT:,}. Use a model with fewer features."
            )

    @classmethod
    def from_plan(cls, plan: Plan) -> LinkParameters:
        pipeline, ports = plan.pipeline, plan.ports
        weights = plan.weight_store if plan.parameters.loadable else None
        parameters = cls(
            plan.fabric,
            pipeline.pixels,
            ports.bits_in // 8,
            ports.bits_out,
            ports.beats_out,
            plan.cycles_per_image,
            plan.latency,
            weights.word_bits if weights else 0,
            weights.address_bits if weights else 0,
            can_stall=not pipeline.classifier or plan.cycles_per_image != ports.beats_in,
            access_cycles=2 * (weights.latency + len(weights.segments) + 5) if weights else 0,
        )
        return parameters.with_design_id(pipeline)

    def with_design_id(self, pipeline: Pipeline, *extra_values: object) -> LinkParameters:
        """Return a copy with the ID of the arithmetic and ports, excluding loadable weights."""
        ports = self.row_count, self.beat_bits, self.bits_out, self.word_bits
        design_id = compute_design_id(
            (pipeline.stages, extra_values, *ports),
            (self.weight_address_bits, self.cycles_per_image),
            loadable_weights=self.word_bits > 0,
        )
        return replace(self, design_id=design_id)

    @property
    def _is_narrowed(self) -> bool:
        """Whether every value of the first stage can be shifted back into a pixel that gives it."""
        return self.pixels.low == 0 and self.pixels.high << max(self.pixels.shifts) < 256

    @property
    def sample_bits(self) -> int:
        return self.pixels.output.bits if self._is_narrowed else 8

    @property
    def shifts(self) -> tuple[int, ...]:
        return self.pixels.shifts if self._is_narrowed else (0,)

    @property
    def beat_bits(self) -> int:
        return self.samples_per_beat * self.sample_bits

    @property
    def beats_in(self) -> int:
        return self.pixels.input_spec.size // self.samples_per_beat

    @property
    def word_bytes(self) -> int:
        return ceil_div(self.word_bits, 8)

    @property
    def result_bytes(self) -> int:
        return self.beats_out * self.bits_out // 8

    @property
    def row_bits(self) -> int:
        """Bits per beat on the line. A single beat stays in the shift register, padded to bytes."""
        return self.beat_bits if self.beats_in > 1 else 8 * ceil_div(self.beat_bits, 8)

    def select_block_rams(self, row_count: int) -> tuple[int, tuple[int, int]]:
        """Return the minimum block RAM count for ``row_count`` beats, and its deepest shape."""
        counts = {
            (depth, width): ceil_div(row_count, depth) * ceil_div(self.beat_bits, width)
            for depth, width in reversed(self.fabric.ram_shapes)
        }
        shape = min(counts, key=counts.__getitem__)
        return counts[shape], shape

    @property
    def slot_count(self) -> int:
        """Images in the buffer: 2 if that needs no more RAM, so that a benchmark's inputs vary."""
        single, double = (self.select_block_rams(n * self.beats_in)[0] for n in (1, 2))
        return 2 if double == single else 1

    @property
    def row_count(self) -> int:
        return self.slot_count * self.beats_in

    @property
    def ram_kind(self) -> RamKind:
        fits_lut_ram = self.fabric.lut_ram and self.row_count <= _LUT_RAM_ROWS
        return RamKind.LUT if fits_lut_ram else RamKind.BLOCK

    @property
    def bank_shape(self) -> tuple[int, int]:
        """The depth and width of each RAM in the image buffer."""
        if self.ram_kind is RamKind.LUT:
            return _LUT_RAM_ROWS, LEAF_BITS
        depth, width = self.select_block_rams(self.row_count)[1]
        return depth, _BLOCK_RAMS_PER_BANK * width

    @property
    def address_bits(self) -> int:
        # The padding in a payload's last byte may add up to 7 beats past the buffer's end.
        return max((self.row_count + 7).bit_length(), self.weight_address_bits)

    @property
    def readout_bits(self) -> int:
        image_bits = max(CYCLE_BITS + 1 - self.cycles_per_image.bit_length(), 8)
        return CHECKSUM_BITS + CYCLE_BITS + image_bits

    @property
    def block_bytes(self) -> int:
        return max(depth for depth, width in self.fabric.ram_shapes if width >= 8)

    @property
    def frame_bytes(self) -> int:
        """The exclusive limit of a request's size. Two fill a block RAM, or more for wide beats."""
        request_bytes = _REQUEST_OVERHEAD_BYTES + max(
            ceil_div(self.beat_bits, 8), self.word_bytes, MAX_REPLY_DATA_BYTES
        )
        return max(self.block_bytes // 2, 1 << request_bytes.bit_length())

    @property
    def max_payload_bytes(self) -> int:
        return self.frame_bytes - 1 - _REQUEST_OVERHEAD_BYTES

    def pack_images(self, images: np.ndarray) -> list[tuple[int, bytes]]:
        """Pack ``images`` (n, rows, columns, channels) into (start row, payload) pairs."""
        samples = self.pixels.compute(images) if self._is_narrowed else images
        column = samples.astype(np.uint8).reshape(-1, 1)
        bits = np.unpackbits(column, axis=1, count=self.sample_bits, bitorder="little")
        beats = bits.reshape(-1, self.beat_bits)
        # Payloads have similar sizes, since the board processes one while the next arrives. Only
        # the last may have a beat or more of padding.
        beat_alignment = 8 if self.beat_bits < 8 else 1
        frame_count = ceil_div(
            len(beats),
            8 * self.max_payload_bytes // self.beat_bits // beat_alignment * beat_alignment,
        )
        beats_per_frame = ceil_div(len(beats), frame_count * beat_alignment) * beat_alignment
        return [
            (row, np.packbits(beats[row : row + beats_per_frame], bitorder="little").tobytes())
            for row in range(0, len(beats), beats_per_frame)
        ]
