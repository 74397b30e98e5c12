"""The saved state of a sampler that is drawn from early, for torchdata's StatefulDataLoader."""

from __future__ import annotations

import copy
import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

# A state can be as large as the dataset, so it is seldom copied. Resuming draws the rest again.
DRAWS_BETWEEN_STATES = 65536


def has_state(holder: object) -> bool:
    return hasattr(holder, "state_dict") and hasattr(holder, "load_state_dict")


class Draws:
    """A sampler's items, and its states at some of them."""

    def __init__(self, sampler: Iterable[Any], items: Iterator[Any]) -> None:
        self._holders: dict[str, Any] = {"sampler": sampler, "iterator": items}
        self._items, self._count = items, 0
        self._states: deque[tuple[int, dict[str, Any]]] = deque()
        self._save()

    def __iter__(self) -> Draws:
        return self

    def __next__(self) -> Any:
        item = next(self._items)
        self._count += 1
        # Until its first item, a generator has not even set its state back.
        if self._count % DRAWS_BETWEEN_STATES == 1:
            self._save()
        return item

    def _save(self) -> None:
        state = {name: each.state_dict() for name, each in self._holders.items() if has_state(each)}
        self._states.append((self._count, copy.deepcopy(state)))

    def forget_before(self, count: int) -> None:
        while len(self._states) > 1 and self._states[1][0] <= count:
            self._states.popleft()

    def state_at(self, count: int) -> dict[str, Any]:
        """For the count that was last given to `forget_before`."""
        saved_at, state = self._states[0]
        return {**state, "further_draws": count - saved_at}


class ResumableIterator:
    """Yields what `planned` makes of the items, and saves the place of what it has yielded."""

    def __init__(
        self,
        sampler: Any,
        items: Iterator[Any],
        planned: Callable[[Iterator[Any]], Iterator[Any]],
    ) -> None:
        self._sampler, self._planned = sampler, planned
        self._begin(items, 0)

    def _begin(self, items: Iterator[Any], skipped: int) -> None:
        self._draws, self._count = Draws(self._sampler, items), skipped
        deque(itertools.islice(self._draws, skipped), maxlen=0)
        self._draws.forget_before(skipped)
        self._items = self._planned(self._draws)

    def __iter__(self) -> ResumableIterator:
        return self

    def __next__(self) -> Any:
        item = next(self._items)
        self._count += 1
        self._draws.forget_before(self._count)
        return item

    def state_dict(self) -> dict[str, Any]:
        return self._draws.state_at(self._count)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if "sampler" in state:
            self._sampler.load_state_dict(copy.deepcopy(state["sampler"]))
        items = iter(self._sampler)
        if "iterator" in state:
            items.load_state_dict(copy.deepcopy(state["iterator"]))
        self._begin(items, state["further_draws"])
