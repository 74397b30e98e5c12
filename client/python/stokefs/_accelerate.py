"""Accelerate gives each rank every n-th batch of a sampler, and tells the sampler nothing. One that
yields only a rank's share would lose the rest, so ours look at who is calling them."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ._callers import ACCELERATE, callers_from


@dataclass(frozen=True)
class Dealing:
    """The samples are dealt out in turns of `block`, among `ranks`."""

    block: int = 1
    ranks: int = 1
    rank: int = 0
    splits_batches: bool = False
    ranks_served: int = 1  # More than `ranks` where the first rank reads for all.

    def arrange(self, order: Sequence[int]) -> Iterator[int]:
        """So that each rank is dealt one stretch of the order."""
        stretch = len(order) // (self.ranks * self.block) * self.block
        for offset in range(0, stretch, self.block):
            for rank in range(self.ranks):
                start = rank * stretch + offset
                yield from order[start : start + self.block]
        yield from order[self.ranks * stretch :]

    def is_own(self, place: int, batch: int | None) -> bool:
        """Of the sample at that place; `batch` is its batch's number, if the sampler makes them."""
        turn = place // self.block if batch is None or self.splits_batches else batch
        return turn % self.ranks == self.rank


def dealing_by_caller() -> Dealing | None:
    module: Any = sys.modules.get("accelerate.data_loader")
    for caller in callers_from(ACCELERATE):
        if isinstance(caller, module.DataLoaderDispatcher):
            are_alike = getattr(caller, "submesh_tp", None) is not None
            return Dealing(ranks_served=1 if are_alike else caller.state.num_processes)
        if isinstance(caller, module.BatchSamplerShard):
            ranks, block = caller.num_processes, caller.batch_size or 1
            if caller.split_batches:
                block = max(block // ranks, 1)
            return Dealing(block, ranks, caller.process_index, caller.split_batches, ranks)
    return None
