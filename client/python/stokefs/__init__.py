"""Reads the samples of a StokeFS dataset with no mount. For PyTorch, import stokefs.torch."""

from ._dataset import Dataset

__all__ = ["Dataset"]
