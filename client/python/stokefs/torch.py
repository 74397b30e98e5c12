"""A dataset and samplers for PyTorch's DataLoader."""

from ._image_folder import ImageFolder
from ._prefetch import PrefetchSampler
from ._samplers import PackShuffleSampler

__all__ = ["ImageFolder", "PackShuffleSampler", "PrefetchSampler"]
