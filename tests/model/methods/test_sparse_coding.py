import numpy as np
import pytest
from scipy.signal import correlate2d
from sklearn.base import clone
from sklearn.linear_model import Lasso
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from patchwire.errors import InputError
from patchwire.model import SparseCoding
from patchwire.model.methods.sparse.dictionary import learn_dictionary
from patchwire.model.stages.lasso_solver import TOLERANCE, compute_lasso_codes

NOISE = np.random.default_rng(0).integers(256, size=(3, 11, 14), dtype=np.uint8)


def create_unit_bases(rng, count, taps):
    bases = rng.normal(size=(count, taps))
    bases -= bases.mean(axis=1, keepdims=True)
    return bases / np.linalg.norm(bases, axis=1, keepdims=True)


def create_coder(**settings):
    coder = SparseCoding(5, 6, 2, **settings)
    coder.dictionary_ = create_unit_bases(np.random.default_rng(1), 6, 25).reshape(6, 5, 5, 1)
    return coder


def compute_extrema(maps):
    """Return the extrema of maps (bases, rows, columns), in 2×2 regions."""
    height, width = maps.shape[1] // 2, maps.shape[2] // 2
    return [
        reduce_values(response_map[row * height :][:height, column * width :][:, :width])
        for row, column in np.ndindex(2, 2)
        for response_map in maps
        for reduce_values in (np.max, np.min)
    ]


@pytest.mark.parametrize("count", [10, 60])
def test_lasso_codes_are_optimal_and_agree_with_scikit_learn(count):
    rng, penalty = np.random.default_rng(count), 0.4
    bases, patches = create_unit_bases(rng, count, 25), rng.normal(size=(40, 25))
    codes = compute_lasso_codes(patches, bases, penalty)
    correlations, is_non_zero = (patches - codes @ bases) @ bases.T / penalty, codes != 0
    assert is_non_zero.any() and not is_non_zero.all()
    assert np.abs(correlations[~is_non_zero]).max() <= 1 + 1.01 * TOLERANCE
    np.testing.assert_allclose(
        correlations[is_non_zero], np.sign(codes[is_non_zero]), atol=1.01 * TOLERANCE
    )
    reference = Lasso(penalty / 25, fit_intercept=False, tol=1e-12, max_iter=10**5)
    reference.fit(bases.T, patches.T)
    np.testing.assert_allclose(codes, reference.coef_, atol=0.03)
    np.testing.assert_allclose(
        compute_lasso_codes(patches, bases, penalty, 1e-10), reference.coef_, atol=1e-6
    )


@pytest.mark.parametrize("seed", range(2))
def test_learner_recovers_known_dictionary(seed):
    rng = np.random.default_rng(seed)
    expected = create_unit_bases(rng, 30, 25)
    codes = rng.permuted(np.tile(np.arange(30) < 3, (5000, 1)), axis=1) * rng.normal(
        size=(5000, 30)
    )
    learned = learn_dictionary(codes @ expected + rng.normal(0, 0.01, (5000, 25)), 30, 0.2, rng)
    assert np.abs(expected @ learned.T).max(axis=1).min() > 0.98


@pytest.mark.parametrize("stride", [1, 2, 3])
def test_filtering_is_correlation(stride):
    coder = create_coder(stride=stride)
    maps = np.array([correlate2d(NOISE[1], basis[..., 0], "same") for basis in coder.dictionary_])
    np.testing.assert_allclose(
        coder.transform(NOISE)[1], compute_extrema(maps[:, ::stride, ::stride])
    )


def test_averaging_takes_the_mean_of_neighbours():
    coder = create_coder(stride=2, average=True)
    maps = np.array([correlate2d(NOISE[1], basis[..., 0], "same") for basis in coder.dictionary_])
    means = maps[:, :10].reshape(6, 5, 2, 7, 2).mean(axis=(2, 4))
    np.testing.assert_allclose(coder.transform(NOISE)[1], compute_extrema(means))


def test_lasso_features_are_the_extrema_of_the_patch_codes():
    coder = create_coder(encoding="lasso", penalty=0.1)
    patches = np.lib.stride_tricks.sliding_window_view(np.pad(NOISE[2], 2), (5, 5))
    maps = coder.encode(patches.reshape(-1, 5, 5)).T.reshape(6, 11, 14)
    assert maps.any()
    np.testing.assert_allclose(coder.transform(NOISE)[2], compute_extrema(maps))


def test_patches_are_reconstructed_from_their_codes():
    coder = create_coder(penalty=0.001)
    patches = 100 + coder.decode([[80, 0, 0, -50, 0, 0]])
    reconstructed, errors = coder.reconstruct(patches)
    np.testing.assert_allclose(reconstructed, patches, atol=0.3)
    np.testing.assert_allclose(errors, np.sqrt(np.square(reconstructed - patches).mean()))
    assert coder.reconstruct(NOISE[:, :5, :5])[1].min() > 30


def test_colour_dictionary_is_determined_by_the_seed():
    colour = np.stack([NOISE, NOISE[::-1], 255 - NOISE], axis=-1)
    first, repeated, other = (SparseCoding(3, 4, random_state=s).fit(colour) for s in (1, 1, 2))
    assert first.dictionary_.shape == (4, 3, 3, 3)
    np.testing.assert_allclose(first.dictionary_.sum(axis=(1, 2)), 0, atol=1e-9)
    np.testing.assert_array_equal(first.dictionary_, repeated.dictionary_)
    assert not np.allclose(first.dictionary_, other.dictionary_)


def test_rbf_svm_pipeline_classifies_digits(digits):
    images, labels = digits
    pipeline = clone(make_pipeline(SparseCoding(9, 16, stride=2), SVC(C=10)))
    assert pipeline.fit(images[:300], labels[:300]).score(images[-200:], labels[-200:]) > 0.88


@pytest.mark.parametrize(
    ("settings", "key"),
    [
        ({"patch_size": 12}, "patch_size"),
        ({"regions": 12}, "regions"),
        ({"stride": 6}, "stride"),
        ({"stride": 0}, "stride"),
        ({"n_bases": 0}, "n_bases"),
        ({"encoding": "omp"}, "encoding"),
        ({"encoding": "lasso", "average": True}, "average"),
    ],
)
def test_invalid_setting_error_names_the_key(settings, key):
    with pytest.raises(InputError, match=key):
        SparseCoding(5, 4).set_params(**settings).fit(NOISE)


def test_blank_images_raise_input_error():
    with pytest.raises(InputError, match="blank"):
        SparseCoding(5, 4).fit(NOISE * 0)
