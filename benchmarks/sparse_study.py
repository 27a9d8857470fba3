"""The measurements and the figure of docs/sparse-coding.md.

    python benchmarks/sparse_study.py DATA [paper] [kernels] [encodings] [strides] [bases]
    python benchmarks/sparse_study.py DATA [learners] [picture]

`paper` chooses its settings on validation images; the others' are fixed beforehand.
"""

import sys
import time
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.decomposition import MiniBatchDictionaryLearning
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from patchwire.boards.build import plan_for
from patchwire.model import SparseCoding, load_data, load_recipe, train
from patchwire.model.methods.sparse import dictionary
from patchwire.model.training.augmentation import Augmentation
from patchwire.model.training.classifier import Classifier, Examples

SUBSET_SIZE = 2000  # training images, and test images too, in the smaller studies
RBF_IMAGE_COUNT = 5000
VALIDATION_FRACTION = 1 / 6
COPY_COUNT = 4  # of each training image, augmented
AUGMENTATION = Augmentation(shift=0.04, rotation=10, zoom=0.1, elastic=0.02)
BASES_IMAGE_PATH = Path(__file__).parents[1] / "docs" / "pictures" / "sparse-bases.png"

DATA = load_data(sys.argv[1])
TRAIN, TEST = DATA.training(), DATA.splits.test()


@cache
def learn_bases(count):
    return SparseCoding(n_bases=count).fit(TRAIN.images).dictionary_


def compute_features(train_count=SUBSET_SIZE, test_count=SUBSET_SIZE, count=48, **settings):
    coder = SparseCoding(**settings)
    coder.dictionary_ = learn_bases(count)
    train_features = coder.transform(TRAIN.images[:train_count]).astype(np.float32)
    test_features = coder.transform(TEST.sources[:test_count]).astype(np.float32)
    scaler = StandardScaler(copy=False).fit(train_features)
    return scaler.transform(train_features), scaler.transform(test_features)


def format_accuracy(predicted):
    return f"{np.mean(predicted == TEST.labels[: len(predicted)]):.2%}"


def score_linear(train_features, test_features):
    def append_bias(rows):
        return np.pad(rows, ((0, 0), (0, 1)), constant_values=3)

    examples = Examples(
        train_features, TRAIN.labels[: len(train_features)], append_bias, Augmentation(), seed=0
    )
    classifier = Classifier(examples, len(TRAIN.classes))
    classifier.fit(12)
    return format_accuracy((append_bias(test_features) @ classifier.weights).argmax(axis=1))


def score_rbf(train_features, test_features):
    """`SVC(C=10)`, with its kernel computed by BLAS, which is many times faster."""

    def compute_kernel(rows, others):
        distances = rows @ others.T
        distances *= 2
        distances -= np.square(rows).sum(axis=1)[:, None]
        distances -= np.square(others).sum(axis=1)
        return np.exp(distances / rows.shape[1], out=distances)

    classifier = SVC(C=10, kernel="precomputed")
    classifier.fit(
        compute_kernel(train_features, train_features), TRAIN.labels[: len(train_features)]
    )
    return format_accuracy(classifier.predict(compute_kernel(test_features, train_features)))


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def study_published_geometry():
    """The published geometry, with the copy count and learning rate selected by validation."""
    coder, rng = SparseCoding(), np.random.default_rng(0)
    coder.dictionary_ = learn_bases(169)
    scaler = StandardScaler().fit(coder.transform(TRAIN.images[:SUBSET_SIZE]))

    def encode_images(images):
        # The bias input is 3.
        rows = np.full((len(images), scaler.n_features_in_ + 1), 3, np.float32)
        for start in range(0, len(images), SUBSET_SIZE):
            rows[start : start + SUBSET_SIZE, :-1] = scaler.transform(
                coder.transform(images[start:][:SUBSET_SIZE])
            )
        return rows

    augmented = [AUGMENTATION.augment_images(TRAIN.images, rng, 1) for _ in range(COPY_COUNT)]
    train_features, n = encode_images(np.concatenate([TRAIN.images, *augmented])), len(TRAIN)

    def fit_weights(image_count, copy_count, rate):
        indices = (n * np.arange(copy_count + 1)[:, None] + np.arange(image_count)).ravel()
        examples = Examples(
            indices, TRAIN.labels[indices % n], train_features.__getitem__, Augmentation(), 0
        )
        classifier = Classifier(examples, len(TRAIN.classes), rate)
        classifier.fit(12)
        return classifier.weights

    print_row("Augmented copies", "Learning rate", "Validation")
    train_count, accuracies = n - round(VALIDATION_FRACTION * n), {}
    for settings in product((0, COPY_COUNT // 2, COPY_COUNT), (1, 4)):
        predicted = (train_features[train_count:n] @ fit_weights(train_count, *settings)).argmax(
            axis=1
        )
        accuracies[settings] = np.mean(predicted == TRAIN.labels[train_count:])
        print_row(*settings, f"{accuracies[settings]:.2%}")
    best = max(accuracies, key=accuracies.get)
    predicted = (encode_images(TEST.sources) @ fit_weights(n, *best)).argmax(axis=1)
    print(
        f"With {best[0]} copies of all images, at rate {best[1]}: "
        f"{format_accuracy(predicted)} in the test"
    )


def compare_kernels():
    train_features, test_features = compute_features(len(TRAIN), len(TEST), 169)
    print_row("Training images", "Linear", "RBF")
    print_row(
        RBF_IMAGE_COUNT,
        score_linear(train_features[:RBF_IMAGE_COUNT], test_features),
        score_rbf(train_features[:RBF_IMAGE_COUNT], test_features),
    )
    print_row(len(train_features), score_linear(train_features, test_features), "")


def compare_encodings():
    print_row("Encoding", "Linear", "RBF", "Images per CPU second")
    learn_bases(48)
    for encoding in ("filter", "lasso"):
        start = time.process_time()
        feature_sets = compute_features(encoding=encoding, stride=2)
        rate = 2 * SUBSET_SIZE / (time.process_time() - start)
        print_row(encoding, score_linear(*feature_sets), score_rbf(*feature_sets), f"{rate:,.0f}")


def compare_strides():
    print_row("Stride", "Averaged", "Linear", "LUT4s", "FFs", "Cycles")
    for stride, average in [(1, False), (2, False), (2, True), (3, False), (3, True)]:
        shape = [f"stride={stride}", f"average={average}"]
        recipe = load_recipe("sparse", [*shape, "n_bases=48", "epochs=1"])
        plan = plan_for(train(DATA.training(300), recipe).pipeline, "ulx3s-85f")
        sizes = (f"{plan.resources.counts()[name]:,}" for name in ("luts", "ffs"))
        feature_sets = compute_features(stride=stride, average=average)
        print_row(stride, average, score_linear(*feature_sets), *sizes, plan.cycles_per_image)


def compare_basis_counts():
    print_row("Bases", "Features", "Linear")
    for count in (6, 12, 24, 48):
        print_row(count, 18 * count, score_linear(*compute_features(count=count)))


def compare_learners():
    rng, penalty = np.random.default_rng(0), 0.5
    patches = dictionary.sample_patches(TRAIN.images, 13, rng) / 255
    reference_learner = MiniBatchDictionaryLearning(
        169, alpha=penalty, fit_algorithm="cd", random_state=0
    )
    print_row("Learner", "CPU ms per batch")
    start = time.process_time()
    dictionary.learn_dictionary(patches, 169, penalty, rng)
    print_row("patchwire", round(1000 * (time.process_time() - start) / dictionary.BATCH_COUNT))
    reference_learner.partial_fit(rng.choice(patches, dictionary.BATCH_SIZE))
    start = time.process_time()
    for _ in range(10):
        reference_learner.partial_fit(rng.choice(patches, dictionary.BATCH_SIZE))
    print_row("scikit-learn", round(1000 * (time.process_time() - start) / 10))


def save_bases_image():
    tiles = learn_bases(169)[..., 0]
    tiles = 127.5 + 127.5 * tiles / np.abs(tiles).max(axis=(1, 2), keepdims=True)
    tiles = np.pad(tiles, ((0, 0), (0, 1), (0, 1)), constant_values=255)
    montage = tiles.reshape(13, 13, 14, 14).swapaxes(1, 2).reshape(182, 182)[:-1, :-1]
    Image.fromarray(montage.astype(np.uint8).repeat(3, 0).repeat(3, 1)).save(
        BASES_IMAGE_PATH, optimize=True
    )


STUDIES = {
    "paper": study_published_geometry,
    "kernels": compare_kernels,
    "encodings": compare_encodings,
    "strides": compare_strides,
    "bases": compare_basis_counts,
    "learners": compare_learners,
    "picture": save_bases_image,
}

if __name__ == "__main__":
    for study in sys.argv[2:] or STUDIES:
        STUDIES[study]()
