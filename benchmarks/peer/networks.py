"""The peer's networks, as HGQ2 layers."""

from dataclasses import dataclass

import keras
import numpy as np
from hgq.config import QuantizerConfig
from hgq.layers import QConv2D, QDense

SIDE = 28


@keras.saving.register_keras_serializable("peer")
class Sparsity(keras.Regularizer):
    """L1 for weights below ``knee``, which prunes them, and logarithmic above it."""

    def __init__(self, strength: float, knee: float) -> None:
        self.strength, self.knee = strength, knee

    def __call__(self, weights):
        size = keras.ops.log1p(keras.ops.abs(weights) / self.knee)
        return self.strength * self.knee * keras.ops.sum(size)

    def get_config(self) -> dict[str, float]:
        return {"strength": self.strength, "knee": self.knee}


@dataclass(frozen=True)
class Network:
    hidden: tuple[int, ...]
    sparsity: float
    epochs: int
    beta: float = 1e-6  # HGQ2's loss weight for an effective bit operation, at the end of training
    convolutions: tuple[tuple[int, int, int], ...] = ()  # filters, size and stride of each
    pixel_bits: int = 1

    def quantise_pixels(self, images: np.ndarray) -> np.ndarray:
        """Return the top bits of uint8 images, as fractions."""
        return (images >> 8 - self.pixel_bits).astype(np.float32) / 2**self.pixel_bits

    def build_model(self) -> keras.Model:
        """Return a model from :meth:`quantise_pixels` to ten scores."""
        x = pixels = keras.Input((SIDE, SIDE, 1))
        inputs = _create_unsigned_quantiser(i0=0, f0=self.pixel_bits, trainable=False)
        activations = _create_unsigned_quantiser(i0=1, f0=2, overflow_mode="SAT")
        for filters, size, stride in self.convolutions:
            x = QConv2D(
                filters, size, stride, activation="relu", **self._get_layer_options(inputs)
            )(x)
            inputs = activations
        x = keras.layers.Flatten()(x)
        for units in self.hidden:
            x = QDense(units, activation="relu", **self._get_layer_options(inputs))(x)
            inputs = activations
        return keras.Model(pixels, QDense(10, **self._get_layer_options(inputs))(x))

    def _get_layer_options(self, inputs: QuantizerConfig) -> dict:
        # These widths are initial values: training sets one for every weight and activation.
        return {
            "iq_conf": inputs,
            "kq_conf": QuantizerConfig("kif", "weight", i0=0, f0=3, overflow_mode="WRAP", ir=None),
            "bq_conf": QuantizerConfig("kif", "bias", f0=3, is_weight=True),
            "kernel_regularizer": Sparsity(self.sparsity, knee=0.1),
        }


def _create_unsigned_quantiser(**settings) -> QuantizerConfig:
    # Truncation needs no adder, and the bias before it learns the missing half.
    return QuantizerConfig("kif", "datalane", k0=0, round_mode="TRN", **settings)
