"""The schema of a model file's JSON description, in each format version.

Field names and tags are the stored keys, so they never change. An array is stored as an archive
member, and its field holds the member's name.
"""

import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Self, get_args, override

import numpy as np
from msgspec import Meta, Struct, structs

from patchwire.model.preprocessing.foreground import ForegroundStatistics
from patchwire.model.preprocessing.intensity import IntensityRange

from . import limits, stages
from .class_counts import ClassCounts
from .model import Model
from .pipeline import Pipeline
from .stages import Stage, TensorSpec
from .task import Task
from .training_hashes import TrainingHashes

_MAX_STAGE_COUNT = 64

Int = Annotated[int, Meta(ge=1 - 2**63, le=2**63 - 1)]
Float = Annotated[float, Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
Pair = tuple[Int, Int]

type ReadArray = Callable[[str], np.ndarray]  # takes a member's name


class ArrayWriter:
    """Collects arrays under the names of their archive members, which start with ``prefix``."""

    def __init__(self, arrays: dict[str, np.ndarray], prefix: object) -> None:
        self._arrays, self._prefix = arrays, prefix

    def add_array(self, key: str, array: np.ndarray) -> str:
        """Return the name of the member that holds ``array``."""
        self._arrays[name := f"{self._prefix}.{key}.npy"] = array
        return name


class _Record(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class _StageRecord(_Record, frozen=True, tag_field="stage"):
    stage_type: ClassVar[type[Stage]]

    @classmethod
    def from_stage(cls, stage: Any, writer: ArrayWriter) -> Self:
        raise NotImplementedError

    def create_stage(self, source: TensorSpec, read_array: ReadArray) -> Stage:
        raise NotImplementedError


class _RescaleRecord(_StageRecord, frozen=True, tag="Rescale"):
    stage_type = stages.Rescale
    shifts: tuple[Int, ...]
    low: Int
    high: Int
    nearest: bool = False

    @classmethod
    @override
    def from_stage(cls, stage: stages.Rescale, writer: ArrayWriter) -> Self:
        return cls(stage.shifts, stage.low, stage.high, stage.nearest)

    @override
    def create_stage(self, source: TensorSpec, read_array: ReadArray) -> Stage:
        return stages.Rescale(source, self.shifts, self.low, self.high, self.nearest)


class _WindowRecord(_StageRecord, frozen=True, tag="Window"):
    stage_type = stages.Window
    size: Pair
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)
    channels: Int = 1

    @classmethod
    @override
    def from_stage(cls, stage: stages.Window, writer: ArrayWriter) -> Self:
        return cls(stage.size, stage.stride, stage.padding, stage.channels)

    @override
    def create_stage(self, source: TensorSpec, read_array: ReadArray) -> Stage:
        return stages.Window(source, self.size, self.stride, self.padding, self.channels)


class _FilterBankRecord(_StageRecord, frozen=True, tag="FilterBank"):
    stage_type = stages.FilterBank
    weights: str

    @classmethod
    @override
    def from_stage(cls, stage: stages.FilterBank, writer: ArrayWriter) -> Self:
        return cls(writer.add_array("weights", stage.weights))

    @override
    def create_stage(self, source: TensorSpec, read_array: ReadArray) -> Stage:
        return stages.FilterBank(source, read_array(self.weights))


class _LassoRecord(_StageRecord, frozen=True, tag="Lasso"):
    stage_type = stages.Lasso
    bases: str
    penalty: Float
    gain: Float

    @classmethod
    @override
    def from_stage(cls, stage: stages.Lasso, writer: ArrayWriter) -> Self:
        return cls(writer.add_array("bases", stage.bases), stage.penalty, stage.gain)

    @override
    def create_stage(self, source: TensorSpec, read_array: ReadArray) -> Stage:
        return stages.Lasso(source, read_array(self.bases), self.penalty, self.gain)


class _SignHashRecord(_StageRecord, frozen=True, tag="SignHash"):
    stage_type = stages.SignHash
    bits: Int

    @classmethod
    @override
    def from_stage(cls, stage: stages.SignHash, writer: ArrayWriter) -> Self:
        return cls(stage.bits)

    @override
    def create_stage(self, source: TensorSpec, read_array: ReadArray) -> Stage:
        return stages.SignHash(source, self.bits)


class _BlockHistogramRecord(_StageRecord, frozen=True, tag="BlockHistogram"):
    stage_type = stages.BlockHistogram
    block: Pair
    stride: Pair

    @classmethod
    @override
    def from_stage(cls, stage: stages.BlockHistogram, writer: ArrayWriter) -> Self:
        return cls(stage.block, stage.stride)

    @override
    def create_stage(self, source: TensorSpec, read_array: ReadArray) -> Stage:
        return stages.BlockHistogram(source, self.block, self.stride)


class _PyramidRecord(_StageRecord, frozen=True, tag="Pyramid"):
    stage_type = stages.Pyramid
    blocks: Int
    cells: tuple[tuple[Int, ...], ...]

    @classmethod
    @override
    def from_stage(cls, stage: stages.Pyramid, writer: ArrayWriter) -> Self:
        return cls(stage.blocks, stage.cells)

    @override
    def create_stage(self, source: TensorSpec, read_array: ReadArray) -> Stage:
        return stages.Pyramid(source, self.blocks, self.cells)


class _ExtremaPoolRecord(_StageRecord, frozen=True, tag="ExtremaPool"):
    stage_type = stages.ExtremaPool
    regions: Pair

    @classmethod
    @override
    def from_stage(cls, stage: stages.ExtremaPool, writer: ArrayWriter) -> Self:
        return cls(stage.regions)

    @override
    def create_stage(self, source: TensorSpec, read_array: ReadArray) -> Stage:
        return stages.ExtremaPool(source, self.regions)


class _LinearRecord(_StageRecord, frozen=True, tag="Linear"):
    stage_type = stages.Linear
    weights: str
    bits: Int
    bias: str | None = None

    @classmethod
    @override
    def from_stage(cls, stage: stages.Linear, writer: ArrayWriter) -> Self:
        return cls(
            writer.add_array("weights", stage.weights),
            stage.bits,
            None if stage.bias is None else writer.add_array("bias", stage.bias),
        )

    @override
    def create_stage(self, source: TensorSpec, read_array: ReadArray) -> Stage:
        return stages.Linear(
            source,
            read_array(self.weights),
            self.bits,
            None if self.bias is None else read_array(self.bias),
        )


StageRecord = (
    _RescaleRecord
    | _WindowRecord
    | _FilterBankRecord
    | _LassoRecord
    | _SignHashRecord
    | _BlockHistogramRecord
    | _PyramidRecord
    | _ExtremaPoolRecord
    | _LinearRecord
)
_RECORD_TYPES = {record_type.stage_type: record_type for record_type in get_args(StageRecord)}


def get_stored_values(stage: Stage) -> list[Any]:
    """Return the values of the record of ``stage``, in order, with arrays in place of names.

    The design ID hashes them, so a field that is added to a record must be left out here while it
    has its default.
    """
    arrays: dict[str, np.ndarray] = {}
    record = _RECORD_TYPES[type(stage)].from_stage(stage, ArrayWriter(arrays, ""))
    return [arrays[value] if isinstance(value, str) else value for value in structs.astuple(record)]


class _ForegroundRecord(_Record, frozen=True):
    ground: Int
    full: Int
    extent: Float
    stroke: Float
    centre: tuple[Float, Float]
    by_mass: bool


class _HashesRecord(_Record, frozen=True):
    listed: str
    sample: str


class _IntensityRecord(_Record, frozen=True):
    low: Float = 0.0
    high: Float = 255.0
    kind: str = "uint8"


class _ClassCountsRecord(_Record, frozen=True):
    images: tuple[Int, ...]
    correct: tuple[Int, ...]


class Header(Struct):
    """The part of a description that every format version has."""

    format: Int


class DescriptionV1(_Record, frozen=True, tag_field="format", tag=1):
    shape: tuple[Int, Int, Int]
    stages: Annotated[tuple[StageRecord, ...], Meta(max_length=_MAX_STAGE_COUNT)]
    classes: Annotated[tuple[str, ...], Meta(max_length=limits.MAX_CLASS_COUNT)]
    recipe: dict[str, Any] = {}
    seed: Int = 0
    ink: _ForegroundRecord | None = None
    seen: _HashesRecord | None = None
    accuracy: Float | None = None
    float_accuracy: Float | None = None
    threshold: Int | None = None  # its presence makes the model a detector

    def create_model(self, read_array: ReadArray) -> Model:
        ink, seen = self.ink, self.seen
        return Model(
            self._create_pipeline(read_array),
            self.classes,
            self.recipe,
            self.seed,
            ink=ForegroundStatistics(
                ink.ground, ink.full, ink.extent, ink.stroke, ink.centre, ink.by_mass
            )
            if ink
            else None,
            seen=TrainingHashes(read_array(seen.listed), read_array(seen.sample)) if seen else None,
            accuracy=self.accuracy,
            float_accuracy=self.float_accuracy,
            task=Task.CLASSIFICATION if self.threshold is None else Task.DETECTION,
            threshold=self.threshold,
        )

    def _create_pipeline(self, read_array: ReadArray) -> Pipeline:
        limits.check_image_shape(self.shape, "its input")
        spec, chain = TensorSpec.from_image_shape(*self.shape), []
        for record in self.stages:
            chain.append(record.create_stage(spec, read_array))
            spec = chain[-1].output
            if max(spec.size, spec.total or 0) > limits.MAX_STAGE_VALUE_COUNT:
                raise ValueError(
                    f"a stage outputs over {limits.MAX_STAGE_VALUE_COUNT:,} values per image"
                )
        return Pipeline(tuple(chain))


class DescriptionV2(DescriptionV1, frozen=True, tag=2):
    intensity: _IntensityRecord = _IntensityRecord()
    has_blank_class: bool = False
    validation: _ClassCountsRecord | None = None
    training_notes: tuple[str, ...] = ()

    @override
    def create_model(self, read_array: ReadArray) -> Model:
        intensity, counts = self.intensity, self.validation
        return replace(
            super().create_model(read_array),
            intensity=IntensityRange(intensity.low, intensity.high, intensity.kind),
            has_blank_class=self.has_blank_class,
            validation=ClassCounts(counts.images, counts.correct) if counts else None,
            training_notes=self.training_notes,
        )


DESCRIPTION_TYPES = {1: DescriptionV1, 2: DescriptionV2}


def describe_model(model: Model) -> tuple[DescriptionV1, dict[str, np.ndarray]]:
    """Return the description of ``model``, and its arrays by member name.

    The format is the oldest that can hold the model, because a build's manifest has a digest of
    the file that an earlier release wrote.
    """
    arrays: dict[str, np.ndarray] = {}
    ink, seen, intensity, counts = model.ink, model.seen, model.intensity, model.validation
    hash_writer = ArrayWriter(arrays, "seen")
    version_1 = DescriptionV1(
        shape=model.pipeline.input_spec.shape,
        stages=tuple(
            _RECORD_TYPES[type(stage)].from_stage(stage, ArrayWriter(arrays, index))
            for index, stage in enumerate(model.pipeline.stages)
        ),
        classes=model.classes,
        recipe=model.recipe,
        seed=model.seed,
        ink=_ForegroundRecord(
            ink.background_level,
            ink.foreground_level,
            ink.extent,
            ink.stroke_width,
            ink.centre,
            ink.is_centred_by_mass,
        )
        if ink
        else None,
        seen=_HashesRecord(
            hash_writer.add_array("listed", seen.listed),
            hash_writer.add_array("sample", seen.sample),
        )
        if seen
        else None,
        accuracy=model.accuracy,
        float_accuracy=model.float_accuracy,
        threshold=model.threshold,
    )
    upgraded = DescriptionV2(**structs.asdict(version_1))
    version_2 = structs.replace(
        upgraded,
        intensity=_IntensityRecord(intensity.low, intensity.high, intensity.kind),
        has_blank_class=model.has_blank_class,
        validation=_ClassCountsRecord(counts.images, counts.correct) if counts else None,
        training_notes=model.training_notes,
    )
    return version_1 if version_2 == upgraded else version_2, arrays
