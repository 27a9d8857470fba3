"""The stored form of ``explore.json``, formats 1 and 2.

Format 1 identifies the start recipes only by name, which is a digest of their settings. Format 2
adds ``stale_trials``, and the settings themselves: ``start_recipes`` and ``requested_settings``.
"""

from typing import Annotated, Any, Literal

import msgspec

from patchwire.model.recipe import Recipe
from patchwire.model.recipe_file import parse_recipe

from .trials import DesignEstimate, Trial, get_trial_name

FORMAT_VERSION = 2

# The settings that a format 1 name covers, besides any other that is not at its default.
_FORMAT_1_SETTINGS = frozenset(
    {
        *("format", "method", "strokes", "pixel_bits", "map_bits", "weight_bits", "weight_kbits"),
        *("epochs", "learning_rate", "validation", "shift", "rotation", "zoom", "elastic", "flip"),
        *("frames", "mining", "n_filters", "patch_sizes", "strides", "padding", "tap_bits", "taps"),
        *("blocks", "block_size", "overlap", "pyramid", "encoding", "patch_size", "n_bases"),
        *("keep", "penalty", "stride", "average", "regions"),
    }
)


class FormatHeader(msgspec.Struct):
    format: int


class DesignRecord(msgspec.Struct):
    lanes: int
    cycles_per_image: int
    luts: int
    ffs: int
    brams: int
    dsps: int


class TrialRecord(msgspec.Struct):
    name: Annotated[str, msgspec.Meta(pattern=r"\A[0-9A-Za-z][0-9A-Za-z-]*\Z")]  # a file's stem
    settings: dict[str, Any]
    accuracy: float
    designs: list[DesignRecord]
    error_message: str = msgspec.field(name="problem")
    requested_settings: dict[str, Any] | None = None


class ParametersRecord(msgspec.Struct):
    image_digest: str = msgspec.field(name="images")
    board: str
    lanes: int | Literal["max"]
    seed: int
    # The names of the start recipes, then the keys of the fixed settings.
    names_and_fixed_keys: list[str] = msgspec.field(name="recipes or settings")
    start_recipes: list[dict[str, Any]] | None = None


class SearchRecord(msgspec.Struct):
    format: int
    parameters: ParametersRecord = msgspec.field(name="question")
    trials: list[TrialRecord]
    stale_trials: list[TrialRecord] = []


def decode_search(contents: bytes) -> SearchRecord:
    """Raise ``ValueError`` if ``contents`` is malformed or has an unsupported format."""
    version = msgspec.json.decode(contents, type=FormatHeader).format
    if not 1 <= version <= FORMAT_VERSION:
        raise ValueError(f"it has format {version}; formats 1 to {FORMAT_VERSION} are supported")
    return msgspec.json.decode(contents, type=SearchRecord)


def encode_search(record: SearchRecord) -> bytes:
    return msgspec.json.format(msgspec.json.encode(record), indent=1)


def encode_trial(trial: Trial) -> TrialRecord:
    return TrialRecord(
        name=trial.name,
        settings=trial.settings,
        accuracy=float(trial.accuracy),
        designs=msgspec.convert(trial.designs, list[DesignRecord], from_attributes=True),
        error_message=trial.error_message,
        requested_settings=trial.requested_settings,
    )


def decode_trial(record: TrialRecord, start_recipes: list[Recipe]) -> Trial:
    """Without ``requested_settings``, a start trial is matched to its recipe by name."""
    by_name = {get_format_1_name(recipe): recipe.get_settings() for recipe in start_recipes}
    requested_settings = record.requested_settings or by_name.get(record.name, record.settings)
    return Trial(
        name=record.name,
        requested_settings=normalise_settings(requested_settings),
        settings=normalise_settings(record.settings),
        accuracy=record.accuracy,
        designs=msgspec.convert(record.designs, tuple[DesignEstimate, ...], from_attributes=True),
        error_message=record.error_message,
    )


def normalise_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Validate stored ``settings``, and add the default of each setting that they predate."""
    return parse_recipe(settings).get_settings()


def get_format_1_name(recipe: Recipe) -> str:
    defaults = normalise_settings({"method": recipe.method})
    settings = recipe.get_settings().items()
    return get_trial_name(
        {k: v for k, v in settings if k in _FORMAT_1_SETTINGS or v != defaults.get(k)}
    )
