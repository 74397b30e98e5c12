from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import torch.distributed
import torch.utils.data

from ._dataset import Dataset
from ._image_folder import ImageFolder


def files_of(dataset: Any) -> tuple[Dataset, Sequence[int] | None]:
    """The version behind a dataset, and each sample's index in it unless that is its own."""
    if isinstance(dataset, Dataset):
        return dataset, None
    if isinstance(dataset, ImageFolder):
        return dataset.files, dataset.file_indices
    if isinstance(dataset, torch.utils.data.Subset):
        files, inner = files_of(dataset.dataset)
        return files, dataset.indices if inner is None else [inner[i] for i in dataset.indices]
    kind = f"{type(dataset).__module__}.{type(dataset).__name__}"
    raise TypeError(f"{kind} is not a stokefs.Dataset or stokefs.torch.ImageFolder, nor a Subset")


class PackShuffleSampler(torch.utils.data.Sampler[int]):
    """Shuffles packs of neighbouring samples, then the samples within windows of `window` packs.

    It is used as DistributedSampler is. The order follows from the version, the seed, the epoch
    and the number of ranks. It is not a full shuffle: docs/library.md says what that can cost.
    """

    def __init__(
        self,
        dataset: Any,
        num_replicas: int | None = None,
        rank: int | None = None,
        *,
        seed: int = 0,
        window: int | None = None,
    ) -> None:
        is_distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
        if num_replicas is None:
            num_replicas = torch.distributed.get_world_size() if is_distributed else 1
        if rank is None:
            rank = torch.distributed.get_rank() if is_distributed else 0
        self._files, self._among = files_of(dataset)
        self._files.pack_shuffle(rank=rank, ranks=num_replicas, window=window, among=[])
        self.num_replicas, self.rank, self.seed, self.window = num_replicas, rank, seed, window
        self.num_samples = -(-len(dataset) // num_replicas)
        self.epoch = self.start = 0

    def set_epoch(self, epoch: int, start: int = 0) -> None:
        """To resume an epoch, `start` is how many samples this rank has trained on in it."""
        if not 0 <= start <= self.num_samples:
            raise ValueError(f"start is {start}, and an epoch has {self.num_samples} samples")
        self.epoch, self.start = epoch, start

    def __len__(self) -> int:
        return self.num_samples - self.start

    def __iter__(self) -> Iterator[int]:
        order = self._files.pack_shuffle(
            self.seed,
            self.epoch,
            rank=self.rank,
            ranks=self.num_replicas,
            window=self.window,
            among=self._among,
        )
        return iter(order[self.start :])
