import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from patchwire.errors import InputError
from patchwire.model import PCANet

CASES = ["case1_grey28", "case1_mnist", "case2_rgb32_pyramid", "case3_nonsquare", "case4_onestage"]
NOISE = np.random.default_rng(0).integers(256, size=(6, 12, 15), dtype=np.uint8)


def create_small_net(**changes):
    return PCANet((3, 3), (2, 3), (4, 5), 0.5).set_params(**changes)


@pytest.fixture(params=CASES)
def reference(request, shared):
    """The outputs of the authors' code, its filters, and an unfitted net with its settings."""
    case = dict(np.load(shared / "reference" / f"{request.param}.npz"))
    keys = ("patch_size", "num_filters", "block_size", "overlap", "pyramid")
    filters = [case[key] for key in ("filters1", "filters2") if key in case]
    return case, filters, PCANet(*(case[key] for key in keys))


def test_filters_match_reference_up_to_sign(reference):
    case, filters, net = reference
    for actual, expected in zip(net.fit(case["train_images"]).filters_, filters, strict=True):
        signs = np.sign((actual * expected).sum(axis=(1, 2, 3), keepdims=True))
        np.testing.assert_allclose(actual * signs, expected, atol=1e-8)


def test_codes_and_features_match_reference(reference):
    case, filters, net = reference
    net.filters_ = filters
    np.testing.assert_array_equal(net.compute_codes(case["test_images"]), case["codes"])
    features = net.transform(case["test_images"])
    assert isinstance(features, sparse.csr_matrix)
    np.testing.assert_allclose(features.toarray(), case["features"], rtol=1e-6)


def test_constant_patch_gives_code_zero():
    codes = create_small_net().fit(NOISE).compute_codes(np.full((1, 12, 15), 201, np.uint8))
    assert codes.any() and not codes[..., 2:-2, 2:-2].any()


def test_features_do_not_depend_on_the_batch():
    net, batch = create_small_net(pyramid=(2, 1)).fit(NOISE), np.tile(NOISE, (12, 1, 1))
    np.testing.assert_array_equal(
        net.transform(batch)[-1].toarray(), net.transform(NOISE[-1:]).toarray()
    )


def test_scikit_learn_pipeline_classifies_digits(digits):
    images, labels = digits
    pipeline = clone(make_pipeline(PCANet((7, 7), (2, 5), (7, 7), 0), LinearSVC()))
    assert pipeline.fit(images[:300], labels[:300]).score(images[-200:], labels[-200:]) > 0.88


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("patch_sizes", (13, 3)),
        ("n_filters", (9, 3)),
        ("n_filters", (2, 2, 2)),
        ("block_size", (13, 2)),
        ("overlap", 1.0),
        ("overlap", 0.95),
        ("pyramid", (0,)),
    ],
)
def test_invalid_setting_error_names_the_key(key, value):
    with pytest.raises(InputError, match=key):
        create_small_net(**{key: value}).fit(NOISE)


@pytest.mark.parametrize("images", [NOISE[0], NOISE[:0], NOISE / 255, np.stack([NOISE] * 3, -1)])
def test_invalid_images_raise_input_error(images):
    with pytest.raises(InputError):
        create_small_net().fit(NOISE).transform(images)


def test_transform_before_fit_raises_not_fitted_error():
    with pytest.raises(NotFittedError):
        create_small_net().transform(NOISE)
