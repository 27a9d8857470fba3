"""Recipes: the settings of a training run. Each method adds its own in a subclass."""

import difflib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Annotated, Any, ClassVar, Literal, Self, get_origin, get_type_hints

import msgspec
import tomli_w
from msgspec import Meta, inspect

from patchwire.errors import InputError

from .task import Task

FORMAT_VERSION = 1

type Settings = Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The settings that all methods share. ``docs/recipes.md`` explains each one.

    A setting's name is its key in recipe and model files, and its annotation is its schema.
    """

    method: ClassVar[str]
    size_keys: ClassVar[frozenset[str]]  # the settings that determine the bits of weights
    implied_settings: ClassVar[Mapping[str, Settings]] = {}  # defaults that setting a key implies

    pixel_bits: Annotated[int, Meta(ge=1, le=8)] = 6
    map_bits: Annotated[int, Meta(ge=2, le=12)] = 6
    weight_bits: Annotated[int, Meta(ge=1, le=16)] = 4
    weight_kbits: Annotated[int, Meta(ge=0, le=2**22)] = 0
    epochs: Annotated[int, Meta(ge=1, le=10_000)] = 8
    learning_rate: Annotated[float, Meta(ge=0.01, le=100)] = 4.0
    validation: Annotated[int, Meta(ge=1, le=10**7)] = 3000
    shift: Annotated[float, Meta(ge=0, le=0.5)] = 0.0
    rotation: Annotated[float, Meta(ge=0, le=180)] = 0.0
    zoom: Annotated[float, Meta(ge=0, le=0.5)] = 0.0
    elastic: Annotated[float, Meta(ge=0, le=0.25)] = 0.0
    flip: bool | Literal["auto"] = False
    balance: bool = True
    refit: bool = True
    colour_filters: bool = True
    frames: Annotated[int, Meta(ge=0, le=10**6)] = 0  # a detector's synthetic training frames
    mining: Annotated[int, Meta(ge=0, le=10)] = 2

    strokes: Settings = field(default_factory=dict, hash=False)  # overrides for handwriting
    fixed: frozenset[str] = frozenset()  # the keys that the user set, which adaptation keeps

    @property
    def task(self) -> Task:
        return Task.DETECTION if self.frames else Task.CLASSIFICATION

    @classmethod
    @cache
    def get_setting_types(cls) -> dict[str, Any]:
        return {
            key: hint
            for key, hint in get_type_hints(cls, include_extras=True).items()
            if get_origin(hint) is not ClassVar and key not in ("strokes", "fixed")
        }

    @classmethod
    def validate_settings(cls, settings: Settings) -> dict[str, Any]:
        """Return ``settings`` with each value converted to its declared type."""
        types = cls.get_setting_types()
        for key in settings.keys() - types.keys():
            matches = difflib.get_close_matches(key, types, 1)
            hint = f"Did you mean {matches[0]}?" if matches else f"It has {', '.join(types)}."
            raise InputError(f"A {cls.method} recipe has no setting {key!r}. {hint}")
        return {key: convert_setting(key, value, types[key]) for key, value in settings.items()}

    def get_settings(self) -> dict[str, Any]:
        """Return the recipe as JSON-compatible data, from which ``parse_recipe`` restores it."""
        values = {key: getattr(self, key) for key in self.get_setting_types()}
        settings = {"format": FORMAT_VERSION, "method": self.method, **_convert_tuples(values)}
        return settings | ({"strokes": _convert_tuples(self.strokes)} if self.strokes else {})

    def format_toml(self) -> str:
        """Return the text of a recipe file."""
        return tomli_w.dumps(self.get_settings())

    def override_defaults(self, **settings: Any) -> Self:
        """Return the recipe with ``settings``, except those whose keys are in ``fixed``."""
        return replace(self, **{k: v for k, v in settings.items() if k not in self.fixed})

    def iterate_smaller_classifiers(self) -> Iterator[Self]:
        """Yield this recipe, then variants with decreasing bits of weights."""
        raise NotImplementedError

    def get_size_sequences(self) -> list[Iterator[Self]]:
        """Return alternative ways to shrink the classifier, each in order of decreasing size."""
        raise NotImplementedError

    def iterate_cheaper_filters(self) -> Iterator[Self]:
        """Yield this recipe, then variants whose filters take decreasing logic."""
        raise NotImplementedError

    def _apply_limits(self, *steps: Settings) -> Iterator[Self]:
        """Yield this recipe, then apply each step's upper limits and yield each new variant."""
        yield (recipe := self)
        for step in steps:
            values = {key: limit_value(getattr(recipe, key), limit) for key, limit in step.items()}
            if (variant := recipe.override_defaults(**values)) != recipe:
                yield (recipe := variant)


def apply_settings[R: Recipe](recipe: R, settings: Settings) -> R:
    """Return ``recipe`` with a user's ``settings``, which then hold for any data and board."""
    strokes = {key: value for key, value in recipe.strokes.items() if key not in settings}
    changes = recipe.validate_settings(settings)
    for key in settings:
        changes = {**recipe.implied_settings.get(key, {}), **changes}
    return replace(recipe, **changes, strokes=strokes, fixed=recipe.fixed | set(settings))


def limit_value(value: Any, limit: Any) -> Any:
    """Return the minimum, item by item for a tuple. Tuples are aligned at their last items."""
    if not isinstance(value, tuple):
        return min(value, limit)
    limits = limit[-len(value) :] if isinstance(limit, tuple) else (limit,) * len(value)
    return tuple(map(min, value, limits, strict=False))


def convert_setting(key: str, value: Any, value_type: Any) -> Any:
    """Return ``value`` as ``value_type``. An integer expands to the shortest valid list."""
    info, candidate = inspect.type_info(value_type), value
    options = info.types if isinstance(info, inspect.UnionType) else (info,)
    for option in options:
        if isinstance(option, inspect.VarTupleType) and isinstance(value, int):
            candidate = [value] * (option.min_length or 1)
    try:
        converted = msgspec.convert(candidate, value_type)
    except msgspec.ValidationError as error:
        expected = " or ".join(map(_describe_type, options))
        raise InputError(
            f"The setting {key} must be {expected}, not {str(value)[:60]!r}."
        ) from error
    # An integer given for a float stays one: stored searches name a recipe by a digest of its JSON.
    return value if isinstance(converted, float) else converted


def _describe_type(info: inspect.Type) -> str:
    match info:
        case inspect.BoolType():
            return "true or false"
        case inspect.LiteralType():
            return " or ".join(map(str, info.values))
        case inspect.IntType():
            return f"an integer from {info.ge} to {info.le}"
        case inspect.FloatType():
            return f"a number from {info.ge:g} to {info.le:g}"
        case inspect.VarTupleType():
            return f"{_describe_type(info.item_type)} or a list of up to {info.max_length} of them"
    return "a table of settings"


def _convert_tuples(settings: Settings) -> dict[str, Any]:
    """With lists, settings equal what a JSON or TOML round trip gives."""
    return {k: list(v) if isinstance(v, tuple) else v for k, v in settings.items()}
