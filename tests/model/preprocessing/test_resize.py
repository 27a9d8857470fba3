import numpy as np
import pytest

from patchwire.model.preprocessing.resize import resize_images


@pytest.mark.parametrize("seed", range(20))
def test_resize_is_the_rounded_area_mean(seed):
    rng = np.random.default_rng(seed)
    source_size, size = rng.integers(1, 90, 2), rng.integers(1, 12, 2)
    images = rng.integers(256, size=(2, *source_size, 3), dtype=np.uint8)
    fine = images.repeat(size[0], axis=1).repeat(size[1], axis=2)
    expected = fine.reshape(2, size[0], source_size[0], size[1], source_size[1], 3).mean((2, 4))
    assert abs(resize_images(images, tuple(size.tolist())) - expected).max() < 1


@pytest.mark.parametrize("length", [37, 1000])
def test_every_source_pixel_has_equal_weight_at_large_ratios(length):
    phases = np.arange(length) % 7 == np.arange(7)[:, None]
    means = resize_images(255 * phases.astype(np.uint8)[:, None, :, None], (1, 1))
    np.testing.assert_array_equal(means.ravel(), (255 * phases.mean(axis=1)).round())
