"""The host driver of a classifier, or of a core that sends features."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import override

import numpy as np

from patchwire import progress
from patchwire.boards.link.parameters import LinkParameters
from patchwire.errors import HardwareError
from patchwire.hw.plan import Plan
from patchwire.model.stages import Linear

from .driver import Driver
from .transport import TransportSource

_MAX_BATCH_VALUES = 1 << 22


@dataclass(frozen=True)
class Comparison:
    port: str
    images: int
    mismatches: int  # images with any score, feature or label that is not the golden model's
    first_mismatch: str | None
    labels: np.ndarray  # the board's; empty for features without a classifier
    images_per_s: float  # through the link
    resent: int
    recoveries: int


class Connection(Driver):
    """Create one with ``patchwire.sim.connect.connect``."""

    def __init__(
        self, transport_source: TransportSource, plan: Plan, link_hz: float, core_hz: float
    ) -> None:
        self.plan = plan
        store, parameters = plan.weight_store, LinkParameters.from_plan(plan)
        segments = store.segments if store and plan.parameters.loadable else ()
        super().__init__(transport_source, parameters, link_hz, core_hz, segments)

    def compute(self, images: np.ndarray) -> np.ndarray:
        """Return the board's scores (n, classes) or features, as ``Pipeline.compute``."""
        images = self.plan.pipeline.validate_images(images)
        with progress.track_task("Running the board", len(images)) as advance:
            return self._decode_results(self.run_images(images, advance))[1]

    def compare(self, images: np.ndarray, classifier: Linear | None = None) -> Comparison:
        """Compare every value that the board returns for ``images`` with the golden model.

        If the board sends features, ``classifier`` labels them.
        """
        images = self.plan.pipeline.validate_images(images)
        labels, mismatch_count, first_mismatch, elapsed_s = [np.empty(0, np.int64)], 0, None, 0.0
        batch_size = max(_MAX_BATCH_VALUES // self.plan.pipeline.output.size, 1)
        with progress.track_task("Running the board", len(images)) as advance:
            for start_index in range(0, len(images), batch_size):
                batch = images[start_index : start_index + batch_size]
                start_s = self.transport.get_time()
                results = self.run_images(batch, advance)
                elapsed_s += self.transport.get_time() - start_s
                board_labels, values = self._decode_results(results)
                count, description = self._count_mismatches(
                    batch, board_labels, values, start_index
                )
                mismatch_count += count
                first_mismatch = first_mismatch or description
                if board_labels is not None:
                    labels.append(board_labels)
                elif classifier:
                    labels.append(classifier.compute(values).reshape(len(batch), -1).argmax(axis=1))
        return Comparison(
            self.transport.name,
            len(images),
            mismatch_count,
            first_mismatch,
            np.concatenate(labels),
            len(images) / (elapsed_s or 1),
            self.traffic.retransmission_count,
            self.recoveries,
        )

    @override
    def get_test_vectors(self) -> np.ndarray:
        """Return noise over the model's pixel range, binary noise, white and black."""
        parameters, rng = self.parameters, np.random.default_rng(0)
        max_pixel = min(parameters.pixels.high + 1 << max(parameters.pixels.shifts), 256) - 1
        images = rng.integers(
            max_pixel + 1, size=(5, *parameters.pixels.input_spec.shape), dtype=np.uint8
        )
        images[2], images[3], images[4] = np.where(images[2] > max_pixel // 2, 255, 0), 255, 0
        return images

    @override
    def check_test_vectors(self, run: Callable[[np.ndarray], list[bytes]]) -> str | None:
        images = self.get_test_vectors()
        return self._count_mismatches(images, *self._decode_results(run(images)))[1]

    def _decode_results(self, results: list[bytes]) -> tuple[np.ndarray | None, np.ndarray]:
        size = self.parameters.result_bytes
        if unexpected_sizes := {len(result) for result in results} - {size}:
            raise HardwareError(
                f"The board sent a result of {min(unexpected_sizes)} bytes, not {size}."
            )
        if not results:
            return None, np.empty((0, self.plan.pipeline.output.size), np.int64)
        return self.plan.ports.decode(np.frombuffer(b"".join(results), np.uint8).reshape(-1, size))

    def _count_mismatches(
        self,
        images: np.ndarray,
        labels: np.ndarray | None,
        values: np.ndarray,
        start_index: int = 0,
    ) -> tuple[int, str | None]:
        """Return the number of mismatching images, and a description of the first."""
        expected = self.plan.pipeline.compute(images)
        if labels is not None:
            values = np.column_stack([values, labels])
            expected = np.column_stack([expected, expected.argmax(axis=1)])
        differs = values != expected
        if not differs.any():
            return 0, None
        image_index, value_index = np.unravel_index(differs.argmax(), differs.shape)
        if labels is None:
            value_name = f"feature {value_index}"
        elif value_index < self.plan.pipeline.output.size:
            value_name = f"the score of class {value_index}"
        else:
            value_name = "the label"
        description = (
            f"in image {start_index + image_index}, {value_name} is "
            f"{values[image_index, value_index]} but should be {expected[image_index, value_index]}"
        )
        return int(differs.any(axis=1).sum()), description
