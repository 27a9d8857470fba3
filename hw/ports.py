"""The payload formats of the core's streams, for hosts and test benches."""

from dataclasses import dataclass

import numpy as np

from .stream_format import StreamFormat, ceil_div

LABEL_BITS = 16
WRONG_LENGTH = 2**LABEL_BITS - 1


def unpack_fields(bits: np.ndarray, width: int, signed: bool) -> np.ndarray:
    """Decode bits (..., count × width), least significant first, to integers (..., count)."""
    powers = 1 << np.arange(width, dtype=np.int64)
    powers[-1] *= -1 if signed else 1
    return np.einsum("...b,b->...", bits.reshape(*bits.shape[:-1], -1, width), powers)


def assemble_tensors(stream_format: StreamFormat, beats: np.ndarray) -> np.ndarray:
    """Map a stream's values (n, beats, values per beat) to flattened tensors (n, size)."""
    indices = stream_format.get_flat_indices()
    values = np.empty((len(beats), stream_format.spec.size), beats.dtype)
    values[:, indices[indices >= 0]] = beats[:, indices >= 0]
    return values


@dataclass(frozen=True)
class Ports:
    """An input beat is the image's next bytes. An output beat is a label, then values."""

    input_format: StreamFormat
    output_format: StreamFormat  # the scores, or the features
    has_scores: bool

    @property
    def lanes(self) -> int:
        return self.input_format.lanes[0] * self.input_format.lanes[1]

    @property
    def beats_in(self) -> int:
        return self.input_format.beats

    @property
    def bits_in(self) -> int:
        return 8 * self.input_format.values_per_beat

    @property
    def beats_out(self) -> int:
        return self.output_format.beats

    @property
    def score_bits(self) -> int:
        """The width of each score or feature."""
        return self.output_format.spec.bits

    @property
    def bits_out(self) -> int:
        return 8 * ceil_div(LABEL_BITS + self.output_format.values_per_beat * self.score_bits, 8)

    def decode(self, raw: np.ndarray) -> tuple[np.ndarray | None, np.ndarray]:
        """Map each image's output bytes to its label, if there are scores, and its values."""
        beats = raw.reshape(len(raw), self.beats_out, self.bits_out // 8)
        bits = np.unpackbits(beats, axis=2, bitorder="little")
        value_bits = bits[
            ..., LABEL_BITS : LABEL_BITS + self.output_format.values_per_beat * self.score_bits
        ]
        values = assemble_tensors(
            self.output_format,
            unpack_fields(value_bits, self.score_bits, self.output_format.spec.low < 0),
        )
        labels = unpack_fields(bits[:, -1, :LABEL_BITS], LABEL_BITS, False)[:, 0]
        return labels if self.has_scores else None, values
