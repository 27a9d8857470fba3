"""A run of consecutive stages, taken out of a pipeline."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from .pipeline import Pipeline
from .stages import Linear, Stage, TensorSpec, Values

type StageChain = Pipeline | Subpipeline


@dataclass(frozen=True, eq=False)
class Subpipeline:
    """Unlike a ``Pipeline``, it may take any integer tensor, and may have no stages."""

    input_spec: TensorSpec
    stages: tuple[Stage, ...]

    def __post_init__(self) -> None:
        input_specs = self.input_spec, *(stage.output for stage in self.stages)
        for input_spec, stage in zip(input_specs, self.stages, strict=False):
            if stage.input_spec != input_spec:
                raise ValueError(f"{stage.name} takes {stage.input_spec}, not {input_spec}")

    @classmethod
    def from_stages(cls, input_spec: TensorSpec, stages: Sequence[Stage]) -> Subpipeline:
        """Adapt ``stages`` to an ``input_spec`` of another size than they were created for."""
        adapted, spec = [], input_spec
        for stage in stages:
            adapted.append(stage if stage.input_spec == spec else replace(stage, input_spec=spec))
            spec = adapted[-1].output
        return cls(input_spec, tuple(adapted))

    @property
    def output(self) -> TensorSpec:
        return self.stages[-1].output if self.stages else self.input_spec

    @property
    def classifier(self) -> Linear | None:
        return next((stage for stage in self.stages[-1:] if isinstance(stage, Linear)), None)

    @property
    def max_tensor_size(self) -> int:
        """The number of values in the largest tensor for one input, including that input."""
        return max([self.input_spec.size, *(stage.output.size for stage in self.stages)])

    def compute_batch(self, inputs: np.ndarray) -> Values:
        return reduce(lambda values, stage: stage.compute(values), self.stages, inputs)
