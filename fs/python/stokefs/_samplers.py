from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import torch.distributed
import torch.utils.data

from ._accelerate import dealing_by_caller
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


def is_distributed() -> bool:
    return bool(torch.distributed.is_available() and torch.distributed.is_initialized())


class PackShuffleSampler(torch.utils.data.DistributedSampler[int]):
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
        self._num_replicas, self._rank = num_replicas, rank
        self._files, self._among = files_of(dataset)
        self._files.pack_shuffle(rank=self.rank, ranks=self.num_replicas, window=window, among=[])
        self._length, self.seed, self.window = len(dataset), seed, window
        self.epoch = self.start = 0

    # These are looked up when they are needed, since Lightning starts its ranks late.
    @property
    def num_replicas(self) -> int:
        if self._num_replicas is not None:
            return self._num_replicas
        return int(torch.distributed.get_world_size()) if is_distributed() else 1

    @property
    def rank(self) -> int:
        if self._rank is not None:
            return self._rank
        is_one_of_several = is_distributed() and self.num_replicas > 1
        return int(torch.distributed.get_rank()) if is_one_of_several else 0

    @property
    def num_samples(self) -> int:
        return -(-self._length // self.num_replicas)

    def set_epoch(self, epoch: int, start: int = 0) -> None:
        """To resume an epoch, `start` is how many samples this rank has trained on in it."""
        if not 0 <= start <= self.num_samples:
            raise ValueError(f"start is {start}, and an epoch has {self.num_samples} samples")
        self.epoch, self.start = epoch, start

    def __len__(self) -> int:
        return self._length if dealing_by_caller() else self.num_samples - self.start

    def __iter__(self) -> Iterator[int]:
        if dealing := dealing_by_caller():
            return dealing.arrange(self._order(0, 1))
        return iter(self._order(self.rank, self.num_replicas)[self.start :])

    def _order(self, rank: int, ranks: int) -> Sequence[int]:
        return self._files.pack_shuffle(
            self.seed, self.epoch, rank=rank, ranks=ranks, window=self.window, among=self._among
        )
