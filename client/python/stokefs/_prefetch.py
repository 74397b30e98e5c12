from __future__ import annotations

import copy
import itertools
import os
from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, TypeVar

import torch.utils.data
from torch.utils.data import BatchSampler, DistributedSampler, RandomSampler, SequentialSampler

from ._accelerate import Dealing, dealing_by_caller
from ._plans import Plan, mount_points
from ._resuming import ResumableIterator, has_state
from ._samplers import PackShuffleSampler, is_distributed

Item = TypeVar("Item")

FILES_AHEAD = 8192  # As far as a mount looks.
FILES_AT_A_TIME = 256
MAX_RANKS_AHEAD = 16  # Under Accelerate it draws the other ranks' indices too.


def is_batch(item: Any) -> bool:
    return isinstance(item, (list, tuple, range)) or getattr(item, "ndim", 0) > 0


def snapshot(item: Any) -> Any:
    """A batch sampler may fill the same list again."""
    return item.clone() if isinstance(item, torch.Tensor) else copy.copy(item)


def for_all_ranks(sampler: Any) -> Any:
    """One like it that does not keep to a rank's share."""
    if isinstance(sampler, BatchSampler):
        batches = copy.copy(sampler)
        batches.sampler = for_all_ranks(sampler.sampler)
        return batches
    divides_itself = isinstance(sampler, (PackShuffleSampler, PrefetchSampler))
    if divides_itself or getattr(sampler, "num_replicas", 1) == 1:
        return sampler
    if type(sampler).__iter__ is not DistributedSampler.__iter__:
        raise TypeError(
            f"{type(sampler).__name__} yields one rank's share, which Accelerate would divide "
            "again; give it num_replicas=1 and rank=0, or do not prepare its DataLoader"
        )
    whole = copy.copy(sampler)
    whole.num_replicas, whole.rank = 1, 0
    whole.num_samples = whole.total_size = len(sampler.dataset)
    return whole


class PrefetchSampler(torch.utils.data.Sampler[Item]):
    """Yields what `sampler` does, and tells the mount which files will be read next.

    `paths[index]` is a sample's path, or a tuple that begins with it as in ImageFolder's `samples`.
    The sampler may yield batches. Off a StokeFS mount this does nothing. On one it draws up to
    8,192 indices early, so a sampler that learns from the training sees that so much later.
    """

    def __init__(self, sampler: Iterable[Item], paths: Any) -> None:
        if isinstance(paths, (str, bytes)) or not hasattr(paths, "__getitem__"):
            raise TypeError("paths must give each sample's path by its index, as a list does")
        self._inner, self.paths = sampler, paths

    @property
    def sampler(self) -> Any:
        """The one that yields single indices, which frameworks seed and tell the epoch."""
        inner: Any = self._inner
        return inner.sampler if isinstance(inner, BatchSampler) else inner

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "sampler" and not isinstance(self._inner, BatchSampler):
            name = "_inner"
        if name.startswith("_") or name == "paths":
            super().__setattr__(name, value)
        else:
            setattr(self._inner, name, value)

    def __getattr__(self, name: str) -> Any:
        """Such as set_epoch. Not its saved state, which would count what was drawn early."""
        if name.startswith("__") or name in ("_inner", "state_dict", "load_state_dict"):
            raise AttributeError(name)
        return getattr(self._inner, name)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """Frameworks ask isinstance() whether they must divide a sampler among the ranks, or
        replace it with one that shuffles alike on all of them."""
        kinds = (DistributedSampler, RandomSampler, SequentialSampler)
        known = (kind for kind in kinds if isinstance(self._inner, kind))
        return next(known, type(self)) if is_distributed() else type(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return object.__new__, (type(self),), self.__dict__

    def __len__(self) -> int:
        return len(for_all_ranks(self._inner) if dealing_by_caller() else self._inner)

    def __iter__(self) -> Iterator[Item]:
        dealing = dealing_by_caller()
        sampler = for_all_ranks(self._inner) if dealing else self._inner
        items, points = iter(sampler), mount_points()
        planned: Any = partial(self._planned, points, dealing or Dealing()) if points else iter
        if has_state(sampler) or has_state(items):
            return ResumableIterator(sampler, items, planned)
        return planned(items)  # type: ignore[no-any-return]

    def _add(self, plan: Plan, dealing: Dealing, item: Any, place: int, number: int) -> list[bool]:
        """Says of each of its indices that this rank will read whether that is on a mount."""
        outcomes = []
        batch = number if is_batch(item) else None
        for offset, index in enumerate(item if is_batch(item) else [item]):
            if not dealing.is_own(place + offset, batch):
                continue
            try:
                path = self.paths[index]
                path = os.fsencode(path[0] if isinstance(path, (list, tuple)) else path)
            except (LookupError, TypeError, ValueError):
                outcomes.append(False)  # Whether that is an error is for the dataset to say.
            else:
                outcomes.append(plan.add(path))
        return outcomes

    def _planned(
        self, points: list[bytes], dealing: Dealing, items: Iterator[Item]
    ) -> Iterator[Item]:
        plan = Plan(points)
        most_ahead = FILES_AHEAD * min(dealing.ranks, MAX_RANKS_AHEAD)
        least_ahead = most_ahead - most_ahead // FILES_AHEAD * FILES_AT_A_TIME
        drawn: deque[tuple[Item, int]] = deque()
        place, ahead, is_on_mount, problem = 0, 0, False, None
        try:
            for number in itertools.count():
                try:
                    item = next(items)
                except StopIteration:
                    break
                except Exception as error:
                    problem = error  # It comes after all that the sampler has yielded.
                    break
                outcomes = self._add(plan, dealing, item, place, number)
                is_on_mount = is_on_mount or any(outcomes)
                size = max(len(item), 1) if is_batch(item) else 1  # type: ignore[arg-type]
                place += size
                drawn.append((snapshot(item), size))
                ahead += size
                if ahead >= most_ahead or not is_on_mount:
                    plan.flush()
                    while ahead > (least_ahead if is_on_mount else 0):
                        ahead -= drawn[0][1]
                        yield drawn.popleft()[0]
            plan.flush()
            while drawn:
                yield drawn.popleft()[0]
        except GeneratorExit:
            plan.cancel()
            raise
        if problem is not None:
            raise problem
