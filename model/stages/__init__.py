"""The integer stages. Each one's ``compute`` is the specification of its hardware."""

from .base import Stage, TensorSpec, Values, convert_to_dense
from .extrema import ExtremaPool
from .filter_bank import FilterBank
from .histogram import BlockHistogram
from .lasso import Lasso
from .linear import Linear
from .pyramid import Pyramid
from .rescale import Rescale
from .sign_hash import SignHash
from .window import Window

__all__ = [
    "BlockHistogram",
    "ExtremaPool",
    "FilterBank",
    "Lasso",
    "Linear",
    "Pyramid",
    "Rescale",
    "SignHash",
    "Stage",
    "TensorSpec",
    "Values",
    "Window",
    "convert_to_dense",
]
