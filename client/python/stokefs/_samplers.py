from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import torch.distributed
import torch.utils.data

from ._accelerate import dealing_by_caller
from ._callers import calling_trainer, is_called_by_framework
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


def share_of_trainer() -> dict[str, int]:
    """With tensor parallelism, several of Lightning's ranks must get the same samples."""
    trainer = calling_trainer()
    return (trainer and trainer.distributed_sampler_kwargs) or {}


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
        self.epoch = self.start = self._epochs_before = 0

    # These are looked up when they are needed, since Lightning starts its ranks late.
    @property
    def num_replicas(self) -> int:
        if self._num_replicas is not None:
            return self._num_replicas
        if not is_distributed():
            return 1
        return share_of_trainer().get("num_replicas", torch.distributed.get_world_size())

    @property
    def rank(self) -> int:
        if self._rank is not None:
            return self._rank
        if not is_distributed() or self.num_replicas == 1:
            return 0
        return share_of_trainer().get("rank", torch.distributed.get_rank())

    @property
    def num_samples(self) -> int:
        return -(-self._length // self.num_replicas)

    def set_epoch(self, epoch: int, start: int = 0) -> None:
        """To resume an epoch, `start` is how many samples this rank has trained on in it."""
        most = (
            self._length if self._num_replicas is None else self.num_samples
        )  # As far as is known.
        if not 0 <= start <= most:
            raise ValueError(f"start is {start}, and an epoch has {most} samples")
        if start == 0 and is_called_by_framework():
            if self.start > 0:  # It may count the epochs from 0 again.
                self._epochs_before = max(self._epochs_before, self.epoch - epoch)
            epoch += self._epochs_before
            if epoch == self.epoch:
                return
        self.epoch, self.start = epoch, start

    def __len__(self) -> int:
        if dealing := dealing_by_caller():
            return max(self._length - self.start * dealing.ranks_served, 0)
        # Lightning asks once for all epochs, and counts the batches before a checkpoint itself.
        return max(self.num_samples - (0 if calling_trainer() else self.start), 0)

    def __iter__(self) -> Iterator[int]:
        if dealing := dealing_by_caller():
            dealt = dealing.arrange(self._order(0, 1))
            return itertools.islice(dealt, self.start * dealing.ranks_served, None)
        return iter(self._order(self.rank, self.num_replicas)[self.start :])

    def _order(self, rank: int, ranks: int) -> Sequence[int]:
        return self._files.pack_shuffle(
            self.seed, self.epoch, rank=rank, ranks=ranks, window=self.window, among=self._among
        )
