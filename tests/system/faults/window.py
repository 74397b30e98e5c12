"""Tells a failure that a fault has provoked from one that nothing excuses."""

import time
from contextlib import contextmanager


class Window:
    """The times at which one kind of fault is under way. One thread opens it."""

    def __init__(self):
        self.is_open = False
        self.closed_at = 0

    @contextmanager
    def opened(self):
        self.is_open = True
        try:
            yield
        finally:
            self.closed_at = time.monotonic()
            self.is_open = False

    def was_open_since(self, moment):
        return self.is_open or self.closed_at >= moment
