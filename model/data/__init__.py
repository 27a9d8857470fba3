"""Labelled images, from every form of ``DATA``."""

from patchwire.model.labelled.images import Labelled

from .data_set import DataSet
from .sources import from_arrays, load_data

__all__ = ["DataSet", "Labelled", "from_arrays", "load_data"]
