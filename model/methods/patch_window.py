"""The square window that methods filter. Errors name the recipe's setting."""

from patchwire.errors import InputError
from patchwire.model.stages import TensorSpec, Window


def create_patch_window(
    input_spec: TensorSpec,
    channels: int,
    size_key: str,
    size: int,
    stride: int = 1,
    padding: int | None = None,
) -> Window:
    """Return a square window. The default ``padding`` keeps the input's size if ``size`` is odd."""
    max_padding = (size - 1) // 2
    if size > min(input_spec.rows, input_spec.columns):
        raise InputError(
            f"The setting {size_key} specifies patches of {size}×{size}, but there are only "
            f"{input_spec.rows}×{input_spec.columns} input pixels."
        )
    if padding is None:
        padding = max_padding
    elif padding > max_padding:
        raise InputError(
            f"The setting padding is {padding}; patches of {size} allow at most {max_padding}."
        )
    return Window(input_spec, (size, size), (stride, stride), (padding, padding), channels)
