"""Locates the first difference between the hardware and the golden model."""

from dataclasses import dataclass
from typing import override

import numpy as np

from patchwire.hw.plan import Plan
from patchwire.hw.ports import unpack_fields
from patchwire.model.stages import TensorSpec, convert_to_dense

from .core_program import CoreOutput


@dataclass(frozen=True)
class Mismatch:
    """A wrong value in a core. The field names are keys of ``sim --json``."""

    image: int
    stage: str
    position: tuple[int, ...]  # row, column and index in the stage's output
    expected: int
    got: int

    @override
    def __str__(self) -> str:
        row, column, index = self.position
        return (
            f"image {self.image}, stage {self.stage}, row {row}, column {column}, value {index}: "
            f"the hardware gives {self.got} and the model {self.expected}"
        )


@dataclass(frozen=True)
class FrameMismatch:
    """A wrong result of a scanner. The field names are keys of ``sim --json``."""

    image: int  # the frame's index
    description: str

    @override
    def __str__(self) -> str:
        return f"frame {self.image}: {self.description}"


def mark_wrong_images(output: CoreOutput, expected: np.ndarray) -> np.ndarray:
    """Return, for each row of ``expected``, whether ``output`` has any other value or label."""
    is_wrong = (output.values[: len(expected)] != expected).any(axis=1)
    if output.labels is not None:
        is_wrong |= output.labels[: len(expected)] != expected.argmax(axis=1)
    return is_wrong


def find_output_mismatch(
    plan: Plan, output: CoreOutput, expected: np.ndarray, row: int, image_index: int
) -> Mismatch:
    """Return the first wrong value in ``row`` of a batch, which is image ``image_index``."""
    actual, expected, unit_index = output.values[row], expected[row], len(plan.units) - 1
    if output.labels is not None and (actual == expected).all():
        stage, label = _format_stage(plan, unit_index), int(output.labels[row])
        return Mismatch(image_index, stage, (0, 0, 0), int(expected.argmax()), label)
    index = int((actual != expected).argmax())
    stage = _format_stage(plan, unit_index - plan.ports.has_scores)
    position = _unravel_index(plan.pipeline.output, index)
    return Mismatch(image_index, stage, position, int(expected[index]), int(actual[index]))


def find_unit_mismatch(
    plan: Plan, images: np.ndarray, probes: np.ndarray, image_index: int
) -> Mismatch | None:
    """Return the first wrong value of the first wrong unit, for the last of ``images``."""
    values, offset = images[-1:], 0
    for unit_index, unit in enumerate(plan.units):
        output_format, spec = unit.output_format, unit.output_format.spec
        values = unit.compute(values)
        is_transfer = (probes[:, offset // 8] >> offset % 8 & 1) > 0
        beats = probes[is_transfer][(len(images) - 1) * output_format.beats :]
        end = offset + unit.probe_bits
        bits = np.unpackbits(beats[: output_format.beats], axis=1, bitorder="little")
        actual = unpack_fields(bits[:, offset + 1 : end], spec.bits, spec.low < 0)
        indices = output_format.get_flat_indices()[: len(actual)]
        expected = convert_to_dense(values, spec).ravel()[indices]
        is_wrong = (actual != expected) & (indices >= 0)
        if is_wrong.any():
            first = np.unravel_index(is_wrong.argmax(), is_wrong.shape)
            stage = _format_stage(plan, unit_index)
            position = _unravel_index(spec, int(indices[first]))
            return Mismatch(image_index, stage, position, int(expected[first]), int(actual[first]))
        offset = end
    return None


def _unravel_index(spec: TensorSpec, flat_index: int) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(flat_index, spec.shape)))


def _format_stage(plan: Plan, unit_index: int) -> str:
    return f"{unit_index + 1} ({plan.units[unit_index].name})"
