"""Mapping a data set's classes to those of an existing model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from patchwire.errors import InputError
from patchwire.model.messages import format_names
from patchwire.model.model import Model

from .samples import Samples, sort_naturally


def match_classes(samples: Samples, model: Model, subject: str) -> Samples:
    """Relabel ``samples`` by exact class name, by case-folded name, or else by class order."""
    indices_by_name = {name.casefold(): i for i, name in enumerate(model.classes)}
    indices_by_name |= {name: i for i, name in enumerate(model.classes)}
    targets = np.array(
        [indices_by_name.get(n, indices_by_name.get(n.casefold(), -1)) for n in samples.classes]
    )
    if (
        (targets < 0).all()
        and len(targets) == len(model.classes)
        and (_are_consecutive_indices(samples.classes) or _are_consecutive_indices(model.classes))
        and samples.sources.shape[1:] == model.pipeline.input_spec.shape
    ):
        _check_order_is_unambiguous(samples.classes, model.classes, subject)
        targets = np.arange(len(targets))
        samples = samples.add_warnings(
            f"Matching classes by their order: {samples.classes[0]} is {model.classes[0]}, "
            "and so on."
        )
    if unknown := [samples.classes[i] for i in np.unique(samples.labels) if targets[i] < 0]:
        raise InputError(
            f"{subject} has classes that the model does not know: {format_names(unknown)}. "
            f"The model's are: {format_names(model.classes)}."
        )
    return replace(samples, labels=targets[samples.labels], classes=model.classes)


def _are_consecutive_indices(classes: Sequence[str]) -> bool:
    return all(name == str(index) for index, name in enumerate(classes))


def _check_order_is_unambiguous(
    data_classes: tuple[str, ...], model_classes: tuple[str, ...], subject: str
) -> None:
    """Other tools number classes in lexicographic order, in which part10 precedes part2."""
    names = model_classes if _are_consecutive_indices(data_classes) else data_classes
    if names == sort_naturally(names) != tuple(sorted(names)):
        index, name = next((i, n) for i, n in enumerate(sorted(names)) if n != names[i])
        raise InputError(
            f"The class order of {subject} is ambiguous: label {index} is {names[index]} in "
            f"numeric order, but {name} in lexicographic order. Use class names as labels, "
            "or add a class_names array to the .npz file."
        )
