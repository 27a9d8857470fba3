"""Splitting a pipeline into stages that overlapping windows share, and stages run for each.

A filter without padding gives a position the same response in every window that covers it. So it
can run once over a whole level, and the windows be cropped from its output, with no change to any
score.
"""

from dataclasses import dataclass, replace

from patchwire.model.pipeline import Pipeline
from patchwire.model.stages import Window
from patchwire.model.subpipeline import Subpipeline

from .search import Pair


@dataclass(frozen=True, eq=False)
class PipelineSplit:
    pipeline: Pipeline
    stage_index: int  # of the first stage that runs for each window
    pitch: Pair  # pixels from one shared position to the next

    @property
    def per_window(self) -> Subpipeline:
        stages = self.pipeline.stages[self.stage_index :]
        return Subpipeline(stages[0].input_spec, stages)

    def create_shared(self, size: Pair) -> Subpipeline:
        """Return the shared stages, for quantised pixels of ``size`` (rows, columns)."""
        input_spec = replace(self.pipeline.pixels.output, rows=size[0], columns=size[1])
        return Subpipeline.from_stages(input_spec, self.pipeline.stages[1 : self.stage_index])

    def get_window_strides(self, stride: int) -> Pair:
        """Convert ``stride`` from pixels to positions of the shared stages' output."""
        return stride // self.pitch[0], stride // self.pitch[1]


def find_pipeline_splits(pipeline: Pipeline, stride: int) -> list[PipelineSplit]:
    """Return every exact split that follows a quantising stage, the deepest first."""
    splits, pitch = [], (1, 1)
    for stage_index, stage in enumerate(pipeline.stages, 1):
        if isinstance(stage, Window):
            pitch = pitch[0] * stage.stride[0], pitch[1] * stage.stride[1]
            if any(stage.padding) or stride % pitch[0] or stride % pitch[1]:
                break
        elif stage.is_pointwise and stage.is_quantising:
            splits.append(PipelineSplit(pipeline, stage_index, pitch))
        elif not stage.is_pointwise:
            break
    return splits[::-1]
