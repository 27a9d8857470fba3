"""The report's data about a build."""

from typing import TYPE_CHECKING

from patchwire.errors import InputError
from patchwire.model.model import Model
from patchwire.model.model_file import serialise_model

if TYPE_CHECKING:
    from patchwire.boards.build_directory import Build


def check_build_matches_model(build: Build, model: Model) -> None:
    """One model's accuracy beside another's speed would mislead."""
    expected, actual = (serialise_model(Model(m.pipeline, m.classes)) for m in (model, build.model))
    if expected != actual:
        raise InputError(f"{build.directory} was built from another model. Build this one first.")


def list_utilisation(build: Build) -> list[tuple[str, int, int]]:
    """Return the name, used count and available count of each resource that the chip has."""
    from patchwire.hw.resources import RESOURCE_NAMES

    used, available = build.resources.counts(), build.board.budget.available.counts()
    return [
        (name, used[key], available[key]) for key, name in RESOURCE_NAMES.items() if available[key]
    ]
