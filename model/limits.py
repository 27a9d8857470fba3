"""The limits on input sizes. A larger input raises ``InputError`` before any work is done."""

from patchwire.errors import InputError

MAX_CLASS_COUNT = 4096
MAX_IMAGE_SIDE = 1024  # of a model's input, in pixels
MAX_CHANNEL_COUNT = 16
MAX_FILE_PIXEL_COUNT = 120_000_000  # of one image file
MAX_DATA_BYTES = 2**31  # of one data file, unpacked, and of one split's pixels
MAX_MODEL_BYTES = 2**29  # unpacked
MAX_STAGE_VALUE_COUNT = 2**29  # for one image


def check_image_shape(shape: tuple[int, ...], subject: object) -> None:
    rows, columns, channels = shape
    if min(shape) < 1 or max(rows, columns) > MAX_IMAGE_SIDE or channels > MAX_CHANNEL_COUNT:
        raise InputError(
            f"{subject}: images of {rows}×{columns} pixels and {channels} channel(s) are outside "
            f"the limits: 1 to {MAX_IMAGE_SIDE} pixels a side, and "
            f"1 to {MAX_CHANNEL_COUNT} channels."
        )


def check_stage_size(value_count: int) -> None:
    """Raise ``InputError`` for a stage that ``load_model`` would reject."""
    if value_count > MAX_STAGE_VALUE_COUNT:
        raise InputError(
            f"A stage would compute {value_count:,} values for each image, over the limit of "
            f"{MAX_STAGE_VALUE_COUNT:,}. Use a smaller --size, fewer filters or smaller patches."
        )


def check_bytes(byte_count: int, subject: object, max_bytes: int = MAX_DATA_BYTES) -> None:
    if byte_count > max_bytes:
        raise InputError(
            f"{subject} would take {byte_count / 2**20:,.0f} MiB, "
            f"over the limit of {max_bytes >> 20:,} MiB."
        )
