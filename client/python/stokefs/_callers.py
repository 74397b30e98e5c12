"""Training frameworks tell a sampler little, so ours look at who is calling them."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import Any

MAX_CALL_DEPTH = 32
ACCELERATE = ("accelerate.data_loader",)
LIGHTNING = ("lightning.pytorch.loops", "pytorch_lightning.loops")
FABRIC = ("lightning.fabric.wrappers", "lightning_fabric.wrappers")


def callers_from(modules: tuple[str, ...]) -> Iterator[Any]:
    """The objects whose methods in those modules are under way, the innermost first."""
    frame = inspect.currentframe()
    for _ in range(MAX_CALL_DEPTH):
        if frame is None:
            return
        is_theirs = frame.f_globals.get("__name__", "").startswith(modules)
        if is_theirs and "self" in frame.f_locals:
            yield frame.f_locals["self"]
        frame = frame.f_back


def calling_trainer() -> Any:
    """Lightning's, or None."""
    return next(
        (loop.trainer for loop in callers_from(LIGHTNING) if hasattr(loop, "trainer")), None
    )


def is_called_by_framework() -> bool:
    return any(True for _ in callers_from(ACCELERATE + LIGHTNING + FABRIC))
