import numpy as np
import pytest

from patchwire.errors import InputError
from patchwire.model.preprocessing.intensity import IntensityRange, learn_intensity_range

LABELS = np.arange(60) % 2


def create_thermal_frames():
    return np.random.default_rng(0).integers(7700, 7801, (60, 16, 16, 1)).astype(np.uint16)


def test_stuck_pixels_and_a_corrupt_frame_cost_one_bit_or_less():
    frames = create_thermal_frames()
    frames[:, 3, 4], frames[:, 9, 9], frames[7] = 65535, 0, 0
    intensity = learn_intensity_range(frames, LABELS)
    assert 7650 <= intensity.low <= 7700 and 7800 <= intensity.high <= 7850


def test_small_hot_spot_of_a_rare_class_is_not_clipped():
    frames, labels = create_thermal_frames(), np.arange(60) >= 58
    frames[labels, 5:7, 5:7] = 9000
    assert learn_intensity_range(frames, labels) == IntensityRange(7700, 9000, "integer")


def test_eight_bit_images_of_normal_contrast_are_unchanged():
    images = np.random.default_rng(0).integers(40, 220, (60, 8, 8, 1), np.uint8)
    assert learn_intensity_range(images, LABELS) == IntensityRange()


def test_dark_image_is_not_stretched_by_itself():
    intensity = IntensityRange(0, 255, "float")
    assert intensity.map_images(np.full((1, 2, 2, 1), 0.9)).max() == 1


@pytest.mark.parametrize(
    ("intensity", "image"),
    [
        (IntensityRange(7700, 7800, "integer"), np.uint8([0, 200])),
        (IntensityRange(0, 4095, "integer"), np.uint8([0, 200])),
        (IntensityRange(0, 4095, "integer"), np.float32([0, 0.8])),
        (IntensityRange(0, 1, "float"), np.uint16([0, 60000])),
        (IntensityRange(), np.float32([-0.42, 2.82])),
        (IntensityRange(), np.int32([0, 10**6])),
    ],
)
def test_image_in_unknown_units_raises_input_error(intensity, image):
    with pytest.raises(InputError, match="Save it like the training images"):
        intensity.map_images(image.reshape(1, 1, 2, 1))
