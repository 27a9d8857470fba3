"""The float PCANet at its two published settings: accuracy, time and memory.

    python benchmarks/float_pcanet.py mnist|cifar10 [DATA] [--limit N] [--speed]

The features of a whole training set would take 6 GB (MNIST) or far more, and liblinear copies
them. So the images are kept as `PCANet.codes`, and patchwire's own linear classifier learns from
those, with float weights and no augmentation. Scaling the features cannot change its decisions.
"""

import argparse
import resource
import time

import numpy as np

from patchwire.model import PCANet, load_data
from patchwire.model.kernels.features import create_pyramid_matrix, pool_histograms
from patchwire.model.kernels.implicit_histogram_matrix import ImplicitHistogramMatrix
from patchwire.model.methods.pcanet.geometry import create_pooling_stages
from patchwire.model.methods.pcanet.recipe import PCANetRecipe
from patchwire.model.stages import TensorSpec
from patchwire.model.training.augmentation import Augmentation
from patchwire.model.training.classifier import Classifier, Examples
from patchwire.model.training.validation import predict_labels

SETTINGS = {
    "mnist": PCANet((7, 7), (8, 8), (7, 7), 0.5),
    "cifar10": PCANet((5, 5), (40, 8), (8, 8), 0.5, (4, 2, 1)),
}
EPOCHS = 5
FILTER_IMAGE_COUNT = 5000


def measure_speed(net, images):
    net.transform(images[:1])
    for count in (1, len(images)):
        wall, cpu = time.perf_counter(), time.process_time()
        net.transform(images[:count])
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        print(f"{count:,} images: {count / wall:,.0f}/s, {count / cpu:,.0f} per CPU second")


def measure_accuracy(net, train, test):
    responses = TensorSpec(*train.images.shape[1:3], int(np.prod(net.n_filters)), -1, 1)
    _, histogram, pyramids = create_pooling_stages(responses, PCANetRecipe(**net.get_params()))

    def compute_features(codes):
        by_position = np.moveaxis(codes, 1, -1)
        if pyramids:
            return create_pyramid_matrix(pool_histograms(histogram, pyramids[0], by_position))
        return ImplicitHistogramMatrix.from_codes(histogram, by_position)

    examples = Examples(
        net.compute_codes(train.images), train.labels, compute_features, Augmentation(), seed=0
    )
    classifier = Classifier(examples, len(train.classes))
    classifier.fit(EPOCHS)
    predicted = predict_labels(compute_features, classifier.weights, net.compute_codes(test.images))
    print(f"Test accuracy: {np.mean(predicted == test.labels):.2%} of {len(test):,} images")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("setting", choices=SETTINGS)
    parser.add_argument("data", nargs="?")
    parser.add_argument("--limit", type=int)
    parser.add_argument("--speed", action="store_true", help="time transform instead")
    options, start = parser.parse_args(), time.perf_counter()
    data = load_data(options.data or options.setting)
    train = data.training(options.limit)
    if options.speed:
        measure_speed(SETTINGS[options.setting].fit(train.images[:500]), train.images[:10_000])
    else:
        measure_accuracy(
            SETTINGS[options.setting].fit(train.images[:FILTER_IMAGE_COUNT]),
            train,
            data.splits.test(),
        )
    print(
        f"{time.process_time():,.0f} CPU s, {time.perf_counter() - start:,.0f} s, "
        f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:,.0f} MB"
    )


if __name__ == "__main__":
    main()
