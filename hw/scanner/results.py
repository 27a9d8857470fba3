"""The payload format of a scanner's output stream, for hosts and test benches."""

from dataclasses import dataclass

import numpy as np
from amaranth.lib import data

from patchwire.errors import HardwareError
from patchwire.hw.ports import unpack_fields
from patchwire.hw.stream_format import ceil_div
from patchwire.model.scanning.scoring import WindowScores
from patchwire.model.scanning.search import Search
from patchwire.model.stages import TensorSpec

CHECKSUM_BITS = 24


@dataclass(frozen=True, eq=False)
class FrameResult:
    """A scanner's output for one frame."""

    hits: WindowScores
    checksum: int
    wrong_length: bool = False


@dataclass(frozen=True)
class ResultFormat:
    """A beat for each window above the threshold, then a summary beat with ``last`` set."""

    search: Search
    scores: TensorSpec  # of the classifier

    @property
    def position(self) -> data.StructLayout:
        row_count, column_count = self.search.levels[0].window_counts
        sizes = {"column": column_count, "row": row_count, "level": len(self.search.levels)}
        return data.StructLayout({name: range(max(size, 2)) for name, size in sizes.items()})

    @property
    def detection(self) -> data.StructLayout:
        score_span = self.scores.high - self.scores.low
        labels = range(max(self.scores.depth - 1, 2))
        return data.StructLayout({"label": labels, "score": range(-score_span - 1, score_span + 1)})

    @property
    def hit(self) -> data.StructLayout:
        return data.StructLayout({**self.position.members, **self.detection.members})

    @property
    def summary(self) -> data.StructLayout:
        hits = range(len(self.search) + 1)
        return data.StructLayout({"wrong_length": 1, "hits": hits, "checksum": CHECKSUM_BITS})

    @property
    def bits(self) -> int:
        return 8 * ceil_div(max(self.hit.size, self.summary.size), 8)

    def compute_expected_result(self, windows: WindowScores, threshold: int) -> FrameResult:
        """Return the result that a scanner must output, given every window's score.

        The checksum is the sum of the running sums of all detections, including those below the
        threshold.
        """
        detections = windows.scores << self.detection["score"].offset | windows.labels
        checksum = int(detections.cumsum().sum()) % 2**CHECKSUM_BITS
        return FrameResult(windows.select_above(threshold), checksum)

    def decode(self, raw: bytes) -> FrameResult:
        if not raw or len(raw) % (self.bits // 8):
            raise HardwareError(
                f"The scanner sent {len(raw)} bytes, not a positive multiple of {self.bits // 8}."
            )
        bits = np.unpackbits(np.frombuffer(raw, np.uint8), bitorder="little").reshape(-1, self.bits)
        hit, summary = _decode_fields(bits[:-1], self.hit), _decode_fields(bits[-1:], self.summary)
        if summary["hits"][0] != len(bits) - 1:
            raise HardwareError(
                f"The scanner counted {summary['hits'][0]:,} hits, but {len(bits) - 1:,} arrived."
            )
        level_count = len(self.search.levels)
        if (level := hit["level"].max(initial=0)) >= level_count:
            raise HardwareError(f"The scanner reported level {level}, but has only {level_count}.")
        indices = self.search.ravel_indices(hit["level"], hit["row"], hit["column"])
        hits = WindowScores(indices, hit["label"], hit["score"])
        return FrameResult(hits, int(summary["checksum"][0]), bool(summary["wrong_length"][0]))


def _decode_fields(bits: np.ndarray, layout: data.StructLayout) -> dict[str, np.ndarray]:
    def decode_field(name: str, field: data.Field) -> np.ndarray:
        field_bits = bits[:, field.offset : field.offset + field.width]
        if not len(field_bits):
            return np.empty(0, np.int64)
        return unpack_fields(field_bits, field.width, name == "score")[:, 0]

    return {str(name): decode_field(str(name), field) for name, field in layout}


def describe_mismatch(actual: FrameResult, expected: FrameResult) -> str | None:
    """Return how a scanner's result differs from the golden model's, or None if they are equal."""
    if actual.wrong_length != expected.wrong_length:
        return f"wrong_length is {actual.wrong_length} but should be {expected.wrong_length}"
    actual_hits, expected_hits = _list_hits(actual.hits), _list_hits(expected.hits)
    if actual_hits != expected_hits:
        index = min(set(actual_hits) ^ set(expected_hits), default=(0,))[0]
        return (
            f"window {index} is {_describe_window(actual_hits, index)} "
            f"but should be {_describe_window(expected_hits, index)}"
        )
    if actual.checksum != expected.checksum:
        return "the hits match, but a window below the threshold has a wrong score"
    return None


def _list_hits(hits: WindowScores) -> list[tuple[int, int, int]]:
    return list(zip(hits.indices.tolist(), hits.labels.tolist(), hits.scores.tolist(), strict=True))


def _describe_window(hits: list[tuple[int, int, int]], window_index: int) -> str:
    for index, label, score in hits:
        if index == window_index:
            return f"class {label} with score {score}"
    return "no hit"
