"""What a model is trained to do."""

from enum import StrEnum, auto


class Task(StrEnum):
    CLASSIFICATION = auto()  # one label for each image
    DETECTION = auto()  # boxes in a larger frame; the last class is the background

    @property
    def metric_name(self) -> str:
        """The name of the validation figure that ``Model.accuracy`` holds."""
        return "recall" if self is Task.DETECTION else "accuracy"
