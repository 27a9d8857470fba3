"""Trains one of the peer's networks on the training split alone."""

import time
from pathlib import Path

import keras
import numpy as np
from hgq.utils.sugar import BetaScheduler
from networks import Network

from patchwire.model.labelled.images import Labelled
from patchwire.model.training.augmentation import Augmentation

# That of patchwire's pcanet-unrolled recipe.
AUGMENTATION = Augmentation(shift=0.04, rotation=8, zoom=0.08, elastic=0.015)
# Augmented copies, used in rotation: a new one for each epoch would take a third of the time.
COPY_COUNT = 20
VALIDATION_STRIDE = 11  # odd, so that it takes both even and odd indices
BATCH_SIZE = 250
LEARNING_RATE = 4e-3
BETA_RAMP_FRACTION = 0.6  # of the epochs, over which beta grows tenfold
UNAUGMENTED_FRACTION = 0.1  # of the epochs, at the end


def train_network(network: Network, data: Labelled, file: Path) -> dict[str, float]:
    """Save the last epochs' best checkpoint as ``file``, and return its figures."""
    start_s = time.process_time()
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    is_validation = np.arange(len(data)) % VALIDATION_STRIDE == 0
    images, labels = data.images[~is_validation], data.labels[~is_validation]
    copies = [AUGMENTATION.augment_images(images, rng, 1) for _ in range(COPY_COUNT)]

    model, epochs = network.build_model(), network.epochs
    rate = keras.optimizers.schedules.CosineDecay(LEARNING_RATE, epochs * len(images) // BATCH_SIZE)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(rate), loss)
    beta = BetaScheduler(
        lambda epoch: network.beta * 10 ** min(epoch / epochs / BETA_RAMP_FRACTION - 1, 0)
    )
    best_accuracy = 0.0
    for epoch in range(epochs):
        is_unaugmented = epoch >= (1 - UNAUGMENTED_FRACTION) * epochs
        pixels = network.quantise_pixels(images if is_unaugmented else copies[epoch % COPY_COUNT])
        model.fit(pixels, labels, BATCH_SIZE, epoch + 1, 0, [beta], initial_epoch=epoch)
        if is_unaugmented:
            scores = model.predict(
                network.quantise_pixels(data.images[is_validation]), 1000, verbose=0
            )
            if (
                accuracy := np.mean(scores.argmax(axis=1) == data.labels[is_validation])
            ) >= best_accuracy:
                best_accuracy, weights = accuracy, model.get_weights()
    model.set_weights(weights)
    model.save(file)
    layers = [layer for layer in model.layers if hasattr(layer, "qkernel")]
    return {
        "validation_accuracy": float(best_accuracy),
        "weights": sum(int(np.count_nonzero(layer.qkernel)) for layer in layers),
        "ebops": sum(int(layer.ebops) for layer in layers),
        "training_cpu_minutes": (time.process_time() - start_s) / 60,
    }
