import numpy as np
import pytest

from patchwire.model import load_recipe, train
from patchwire.model.data import Labelled
from patchwire.model.methods.pcanet.selection import search_swaps
from patchwire.model.stages import FilterBank

SETTINGS = ["patch_sizes=3", "blocks=1", "tap_bits=6", "pixel_bits=8", "epochs=3", "padding=0"]


def create_recipe(*settings):
    return load_recipe("pcanet", [*SETTINGS, "shift=0", "flip=false", *settings])


def get_filters(pipeline):
    return [stage.weights.tolist() for stage in pipeline.stages if isinstance(stage, FilterBank)]


@pytest.fixture(scope="module")
def ramp_data():
    """The class is the direction of a low-contrast ramp, under high-contrast random stripes."""
    rng, labels = np.random.default_rng(0), np.arange(300) % 2
    stripes = rng.integers(120, size=(300, 12, 1))
    ramps = np.where(labels[:, None, None], np.arange(12), np.arange(12)[::-1])
    images = stripes + 3 * ramps + rng.integers(2, size=(300, 12, 12))
    return Labelled(images[..., None].astype(np.uint8), labels, ("left", "right"))


def test_swaps_replace_redundant_candidates():
    """Candidates 0 and 1 are redundant, so one of them should be replaced."""
    information = [({"a", "b"}, {"a", "b"}, {"c"}, set(), {"d", "e"}), (set(), {"f"})]

    def compute_loss(selection):
        return -len(
            {
                x
                for stage, indices in enumerate(selection)
                for i in indices
                for x in information[stage][i]
            }
        )

    first, second = search_swaps(((0, 1, 2), (0,)), (5, 2), compute_loss)
    assert first in ((0, 2, 4), (1, 2, 4)) and second == (1,)
    assert search_swaps(((0, 1), (0,)), (2, 2), lambda selection: 0) == ((0, 1), (0,))


def test_low_variance_discriminative_filter_is_selected(ramp_data):
    leading, selected = (
        train(ramp_data, create_recipe("n_filters=2", f"candidates={n}")) for n in (0, 5)
    )
    assert leading.float_accuracy < 0.8 and selected.float_accuracy == 1
    [selected_filters], [principal] = (
        get_filters(m.pipeline) for m in (selected, train(ramp_data, create_recipe("n_filters=5")))
    )
    assert len(selected_filters) == 2 and all(taps in principal for taps in selected_filters)


@pytest.mark.parametrize("count", [12, 300])
def test_candidate_count_is_limited_to_patch_rank(count, ramp_data):
    subset = Labelled(ramp_data.images[:count], ramp_data.labels[:count], ramp_data.classes)
    model = train(subset, create_recipe("n_filters=1,2", "candidates=200"))
    assert list(map(len, get_filters(model.pipeline))) == [1, 2]


def test_filters_that_do_not_fit_are_not_selected(ramp_data):
    leading = get_filters(train(ramp_data, create_recipe("n_filters=2")).pipeline)
    recipe = create_recipe("n_filters=2", "candidates=5")
    model = train(ramp_data, recipe, fits=lambda pipeline: get_filters(pipeline) == leading)
    assert get_filters(model.pipeline) == leading


def test_candidates_setting_is_recorded():
    assert create_recipe().get_settings()["candidates"] == [0]
    assert create_recipe("candidates=0,12").get_settings()["candidates"] == [0, 12]
