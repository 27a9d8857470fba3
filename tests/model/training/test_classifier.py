import numpy as np

from patchwire.model.training.augmentation import Augmentation
from patchwire.model.training.classifier import Classifier, Examples


def test_one_bit_quantisation_compensates_for_rounding_error():
    """With redundant features, weights of ±1 can approximate the float scores of test images."""
    rng = np.random.default_rng(0)
    latents = rng.normal(size=(2500, 60))
    features = (latents @ rng.normal(size=(60, 600)) + rng.normal(size=(2500, 600))).astype("f4")
    examples = Examples(features[500:], latents[500:, :4].argmax(1), np.copy, Augmentation(), 0)
    classifier = Classifier(examples, 4, bits=1)
    classifier.fit(4)
    float_weights = classifier.weights.copy()
    signs = classifier.quantise_weights(8, 600).round()

    def compute_score_error(weights):
        scores = (
            features[:500] @ (w - w.mean(axis=1, keepdims=True)) for w in (float_weights, weights)
        )
        return 1 - np.corrcoef(*map(np.ravel, scores))[0, 1]

    assert set(signs.ravel()) == {-1, 1}
    assert compute_score_error(signs) < compute_score_error(np.sign(float_weights)) / 2
