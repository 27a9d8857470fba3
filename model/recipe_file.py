"""Reading a recipe: a built-in one, a TOML file, or a model's record of its own."""

import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from patchwire.errors import InputError
from patchwire.model.methods.registry import METHODS

from .recipe import FORMAT_VERSION, Recipe, Settings, apply_settings, convert_setting

BUILT_IN_DIRECTORY = Path(__file__).with_name("recipes")

_MAX_FILE_BYTES = 2**20


def list_built_in_recipes() -> list[str]:
    return sorted(path.stem for path in BUILT_IN_DIRECTORY.glob("*.toml"))


def load_recipe(source: str | Path, overrides: Sequence[str] = ()) -> Recipe:
    """Read a built-in recipe or a TOML file, then apply each ``KEY=VALUE`` of ``overrides``."""
    if str(source) in list_built_in_recipes():
        settings = _read_toml(BUILT_IN_DIRECTORY / f"{source}.toml")
        recipe = replace(parse_recipe(settings), fixed=frozenset())
    elif Path(source).is_file():
        recipe = parse_recipe(_read_toml(Path(source)))
    else:
        raise InputError(
            f"There is no recipe {str(source)!r}. Give a TOML file, or one of "
            f"{', '.join(list_built_in_recipes())}."
        )
    return apply_settings(recipe, dict(map(_parse_override, overrides)))


def parse_recipe(settings: Settings) -> Recipe:
    """Return the recipe that a recipe file's contents or ``Model.recipe`` describe."""
    values = dict(settings)
    if (version := values.pop("format", FORMAT_VERSION)) != FORMAT_VERSION:
        raise InputError(
            f"The recipe has format {version!r}, and this patchwire reads format {FORMAT_VERSION}."
        )
    base, method = values.pop("base", None), values.pop("method", None)
    if base is not None:
        recipe = load_recipe(_validate_choice("base", base, list_built_in_recipes()))
        _validate_choice("method", method or recipe.method, [recipe.method])
    elif method is None:
        raise InputError(f"A recipe needs a method ({' or '.join(METHODS)}), or a base recipe.")
    else:
        recipe = METHODS[_validate_choice("method", method, METHODS)].recipe_type()
    strokes = convert_setting("strokes", values.pop("strokes", {}), dict[str, Any])
    recipe = apply_settings(recipe, values)
    return replace(recipe, strokes={**recipe.strokes, **recipe.validate_settings(strokes)})


def _validate_choice(key: str, value: object, choices: Iterable[str]) -> str:
    return convert_setting(key, value, Literal[*choices])


def _read_toml(path: Path) -> dict[str, Any]:
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise InputError(f"{path} is too large to be a recipe: over {_MAX_FILE_BYTES:,} bytes.")
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not a recipe in TOML and UTF-8: {error}") from error


def _parse_override(text: str) -> tuple[str, Any]:
    """Parse KEY=VALUE. A list needs no brackets, and a string no quotes."""
    key, separator, value = (part.strip() for part in text.partition("="))
    if not (key and separator):
        raise InputError(f"A setting is written KEY=VALUE, as in epochs=5, not {text!r}.")
    for literal in (value.lower(), f"[{value.strip('()')}]"):
        try:
            return key, tomllib.loads(f"value = {literal}")["value"]
        except tomllib.TOMLDecodeError, RecursionError:
            continue
    return key, value.lower()
