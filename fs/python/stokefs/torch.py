"""A dataset and a sampler for PyTorch's DataLoader."""

from ._image_folder import ImageFolder
from ._samplers import PackShuffleSampler

__all__ = ["ImageFolder", "PackShuffleSampler"]
