"""Data sets, methods, training and the integer golden model. Does not import Amaranth."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from patchwire.model.methods.pcanet.transformer import PCANet
    from patchwire.model.methods.sparse.transformer import SparseCoding

    from .classifier_training import retrain_classifier
    from .data import load_data
    from .model_file import load_model, save_model
    from .recipe_file import load_recipe
    from .task_training import train

__all__ = [
    "PCANet",
    "SparseCoding",
    "load_data",
    "load_model",
    "load_recipe",
    "retrain_classifier",
    "save_model",
    "train",
]

# Imported on first use, so that the golden model need not wait for scikit-learn and Numba.
_MODULE_NAMES = {
    "PCANet": "methods.pcanet.transformer",
    "SparseCoding": "methods.sparse.transformer",
    "load_data": "data",
    "load_model": "model_file",
    "load_recipe": "recipe_file",
    "retrain_classifier": "classifier_training",
    "save_model": "model_file",
    "train": "task_training",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_NAMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULE_NAMES[name]}", __name__), name)
