"""From sparse coding's settings to its window and regions. Errors name the setting."""

from dataclasses import replace

from patchwire.errors import InputError
from patchwire.model.methods.patch_window import create_patch_window
from patchwire.model.stages import ExtremaPool, TensorSpec, Window

from .recipe import SparseRecipe


def create_basis_window(input_spec: TensorSpec, recipe: SparseRecipe) -> Window:
    """Return the bases' window. With ``average``, it covers every patch that is averaged."""
    padding = None if isinstance(recipe.padding, str) else recipe.padding
    size, stride = recipe.patch_size, recipe.stride
    window = create_patch_window(input_spec, input_spec.depth, "patch_size", size, stride, padding)
    if not recipe.average:
        return window
    if recipe.encoding == "lasso":
        raise InputError("The setting average folds into filters, so it needs encoding=filter.")
    if recipe.stride >= min(input_spec.rows, input_spec.columns):
        raise InputError("The setting average needs a stride smaller than the image.")
    return replace(window, size=(recipe.patch_size + recipe.stride - 1,) * 2)


def create_extrema_pool(map_spec: TensorSpec, regions: int) -> ExtremaPool:
    if regions > min(map_spec.rows, map_spec.columns):
        raise InputError(
            f"The setting regions is {regions}, but the filters leave only "
            f"{map_spec.rows}×{map_spec.columns} positions. Lower it, or lower stride."
        )
    return ExtremaPool(map_spec, (regions, regions))
