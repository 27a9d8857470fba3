"""The scikit-learn contract that both transformers keep."""

import numpy as np
import pytest
from sklearn.exceptions import NotFittedError

from patchwire.errors import InputError
from patchwire.model import PCANet, SparseCoding

IMAGES = np.random.default_rng(0).integers(256, size=(6, 12, 15), dtype=np.uint8)


@pytest.fixture(params=["pcanet", "sparse"])
def transformer(request):
    return PCANet((3,), (3,), (3, 3), 0) if request.param == "pcanet" else SparseCoding(3, 4, 2)


def test_transform_rejects_another_shape(transformer):
    transformer.fit(IMAGES)
    assert transformer.transform(IMAGES[..., None]).shape[0] == 6
    with pytest.raises(InputError, match=r"\(12, 15, 1\), not \(15, 12, 1\)"):
        transformer.transform(IMAGES.swapaxes(1, 2))


def test_feature_names_match_the_output(transformer):
    with pytest.raises(NotFittedError):
        transformer.get_feature_names_out()
    features = transformer.fit(IMAGES).transform(IMAGES)
    assert transformer.n_features_in_ == 12 * 15
    assert len(set(transformer.get_feature_names_out())) == features.shape[1]


def test_set_output_gives_a_data_frame():
    coder = SparseCoding(3, 4, 2).set_output(transform="pandas").fit(IMAGES)
    frame = coder.transform(IMAGES)
    assert frame.shape == (6, 32) and list(frame) == list(coder.get_feature_names_out())
