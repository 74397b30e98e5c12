from __future__ import annotations

import copy
import os
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import torch.utils.data

from ._plans import Plan, mount_points

Item = TypeVar("Item")

FILES_AHEAD = 8192  # As far as a mount looks.
FILES_AT_A_TIME = 256


def snapshot(item: Any) -> Any:
    """A batch sampler may fill the same list again."""
    return item.clone() if isinstance(item, torch.Tensor) else copy.copy(item)


class PrefetchSampler(torch.utils.data.Sampler[Item]):
    """Yields what `sampler` does, and tells the mount which files will be read next.

    `paths[index]` is a sample's path, or a tuple that begins with it as in ImageFolder's `samples`.
    The sampler may yield batches. Off a StokeFS mount this does nothing. On one it draws up to
    8,192 indices early, so a sampler that learns from the training sees that so much later.
    """

    def __init__(self, sampler: Iterable[Item], paths: Any) -> None:
        if isinstance(paths, (str, bytes)) or not hasattr(paths, "__getitem__"):
            raise TypeError("paths must give each sample's path by its index, as a list does")
        self.sampler, self.paths = sampler, paths

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_") or name in ("sampler", "paths"):
            super().__setattr__(name, value)
        else:
            setattr(self.sampler, name, value)

    def __getattr__(self, name: str) -> Any:
        """Such as set_epoch. Not its saved state, which would count what was drawn early."""
        if name.startswith("_") or name in ("sampler", "state_dict", "load_state_dict"):
            raise AttributeError(name)
        return getattr(self.sampler, name)

    def __len__(self) -> int:
        return len(self.sampler)  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[Item]:
        items, points = iter(self.sampler), mount_points()
        return self._planned(items, Plan(points)) if points else items

    def _add(self, plan: Plan, item: Any) -> list[bool]:
        """Says of each of its indices whether that is on a mount."""
        is_batch = isinstance(item, (list, tuple, range)) or getattr(item, "ndim", 0) > 0
        outcomes = []
        for index in item if is_batch else [item]:
            try:
                path = self.paths[index]
                path = os.fsencode(path[0] if isinstance(path, (list, tuple)) else path)
            except (LookupError, TypeError, ValueError):
                outcomes.append(False)  # Whether that is an error is for the dataset to say.
            else:
                outcomes.append(plan.add(path))
        return outcomes or [False]

    def _planned(self, items: Iterator[Item], plan: Plan) -> Iterator[Item]:
        drawn: deque[tuple[Item, int]] = deque()
        ahead, is_on_mount, problem = 0, False, None
        try:
            while True:
                try:
                    item = next(items)
                except StopIteration:
                    break
                except Exception as error:
                    problem = error  # It comes after all that the sampler has yielded.
                    break
                outcomes = self._add(plan, item)
                is_on_mount = is_on_mount or any(outcomes)
                drawn.append((snapshot(item), len(outcomes)))
                ahead += len(outcomes)
                if ahead >= FILES_AHEAD or not is_on_mount:
                    plan.flush()
                    while ahead > (FILES_AHEAD - FILES_AT_A_TIME if is_on_mount else 0):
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
