"""From PCANet's settings to its hash, blocks and pyramid. Errors name the setting."""

import math
from collections.abc import Sequence

from patchwire.errors import InputError
from patchwire.model.stages import BlockHistogram, Pyramid, SignHash, TensorSpec, Window

from .recipe import PCANetRecipe

_MAX_CODE_BITS = 16


def check_filter_count(window: Window, count: int, is_last_stage: bool) -> None:
    if count > (rank := window.taps - window.channels):
        raise InputError(
            f"The setting n_filters specifies {count} filters, but patches of "
            f"{window.size[0]}×{window.size[1]} have only {rank}. Lower it, or raise "
            "patch_sizes."
        )
    if is_last_stage and count > _MAX_CODE_BITS:
        raise InputError(
            f"The setting n_filters allows at most {_MAX_CODE_BITS} filters in the last stage, "
            f"not {count}: each one doubles the bins of a histogram."
        )


def create_pooling_stages(
    response_spec: TensorSpec, recipe: PCANetRecipe
) -> tuple[SignHash, BlockHistogram, list[Pyramid]]:
    """Return the stages after the last filter bank. The list holds the pyramid, if there is one."""
    sign_hash, size = SignHash(response_spec, recipe.n_filters[-1]), recipe.block_size
    if isinstance(size, str):
        size = (
            max(response_spec.rows // recipe.blocks, 1),
            max(response_spec.columns // recipe.blocks, 1),
        )
    histogram = _create_block_histogram(sign_hash.output, size, recipe.overlap)
    return (
        sign_hash,
        histogram,
        [Pyramid.from_histogram(histogram, recipe.pyramid)] if recipe.pyramid else [],
    )


def _create_block_histogram(
    code_spec: TensorSpec, block_size: Sequence[int], overlap: float
) -> BlockHistogram:
    rows, columns = block_size
    if rows > code_spec.rows or columns > code_spec.columns:
        raise InputError(
            f"The setting block_size is {rows}×{columns}, but the filters leave only "
            f"{code_spec.rows}×{code_spec.columns} positions."
        )
    # Round half up. Rounding to 9 digits first removes floating-point error around a half.
    row_stride, column_stride = (
        math.floor(round((1 - overlap) * side, 9) + 0.5) for side in block_size
    )
    if min(row_stride, column_stride) < 1:
        raise InputError(
            f"The setting overlap is {overlap}, so {rows}×{columns} blocks have a stride of 0."
        )
    return BlockHistogram(code_spec, (rows, columns), (row_stride, column_stride))
