from __future__ import annotations

import atexit
import ctypes
import errno
import operator
import os
import weakref
from array import array
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from ctypes import byref, c_void_p
from itertools import accumulate
from typing import Any, Literal, SupportsIndex, overload

from . import _library as c

USUAL_PATH_BYTES = 4096

# What the library may write to. If a second signal keeps its batch from being freed, it stays.
LENT: dict[int, object] = {}


def address_of(numbers: array[int]) -> int:
    return numbers.buffer_info()[0]


def zeros(count: int) -> array[int]:
    return array("q", [0]) * count


def encoded(text: str) -> bytes:
    if "\0" in text:
        raise ValueError(f"{text!r} has a zero byte")
    return os.fsencode(text)


class Handle:
    """An open dataset, which closes when the last call that uses it has let go of it."""

    def __init__(self, name: str, cluster: str | None, options: c.Options) -> None:
        connection = c_void_p()
        self._as_parameter_ = c_void_p()
        c.call("connect", cluster and encoded(cluster), byref(options), byref(connection))
        try:
            c.call("open", connection, encoded(name), byref(self._as_parameter_))
        finally:
            c.library().stokefs_disconnect(connection)
        weakref.finalize(self, c.library().stokefs_close, self._as_parameter_).atexit = False
        OPEN.add(self)


OPEN: weakref.WeakSet[Handle] = weakref.WeakSet()


@atexit.register
def release_all() -> None:
    """Daemon threads may still be reading, so nothing is closed."""
    for handle in list(OPEN):
        c.library().stokefs_release(handle)


class Dataset:
    """The regular files of one version, in byte order of path.

    `name` is "NAME@N", or "NAME" for the version that is newest now. `cluster` is a cluster file;
    the default is $STOKEFS_CLUSTER, else the embedded cluster's. `timeout` is in seconds. The two
    budgets are for this object in each process, and a `cache_bytes` of 0 fetches only what is
    asked for.

    It may be shared between threads, used after a fork, and pickled, and keeps to its version.
    """

    def __init__(
        self,
        name: str,
        cluster: str | os.PathLike[str] | None = None,
        *,
        timeout: float = 600,
        cache_bytes: int = 640 << 20,
        index_bytes: int = 1 << 30,
        rdma: bool = True,
    ) -> None:
        if not isinstance(timeout, (int, float)):
            raise TypeError(f"timeout must be a number of seconds, not {timeout!r}")
        cache_bytes, index_bytes = int(cache_bytes), int(index_bytes)
        if timeout <= 0 or cache_bytes < 0 or index_bytes <= 0:
            raise ValueError("timeout and index_bytes must be above 0, and cache_bytes at least 0")
        cluster = cluster or os.environ.get("STOKEFS_CLUSTER")
        self._cluster = os.path.abspath(cluster) if cluster else None
        flags = c.INTERRUPTIBLE | (0 if rdma else c.NO_RDMA) | (0 if cache_bytes else c.NO_CACHE)
        self._options = (flags, max(1, round(timeout * 1000)), index_bytes, cache_bytes)
        self._open(name)

    def _open(self, name: str) -> None:
        options = c.Options(ctypes.sizeof(c.Options), *self._options)
        self._handle: Handle | None = Handle(name, self._cluster, options)
        self.label: str = c.library().stokefs_label(self._handle).decode()  #: "NAME@N".
        self._id: bytes = c.library().stokefs_id(self._handle)
        self._count: int = c.library().stokefs_count(self._handle)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_handle": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._open(self.label)
        if self._id != state["_id"]:
            raise OSError(errno.ESTALE, f"{self.label} is not the version that was pickled")

    def __repr__(self) -> str:
        return f"stokefs.Dataset({self.label!r})"

    def close(self) -> None:
        """Ends the version's use. That also happens when the object goes."""
        self._handle = None

    def __enter__(self) -> Dataset:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call(self, name: str, *arguments: Any) -> int:
        if (handle := self._handle) is None:
            raise ValueError(f"{self!r} is closed")
        return c.call(name, handle, *arguments)

    def _numbers(self, indices: Iterable[SupportsIndex]) -> array[int]:
        numbers = array("q", list(map(operator.index, indices)))
        if numbers and not (min(numbers) >= 0 and max(numbers) < self._count):
            for number in numbers:
                if not -self._count <= number < self._count:
                    raise IndexError(f"there is no sample {number}: {self.label} has {self._count}")
            numbers = array("q", [number % self._count for number in numbers])
        return numbers

    def _sizes(self, numbers: array[int]) -> array[int]:
        sizes = zeros(len(numbers))
        self._call("sizes", address_of(numbers), len(numbers), address_of(sizes))
        return sizes

    def __len__(self) -> int:
        return self._count

    def size(self, index: SupportsIndex) -> int:
        return self._sizes(self._numbers([index]))[0]

    def path(self, index: SupportsIndex) -> str:
        """From the dataset's top."""
        [number], capacity = self._numbers([index]), USUAL_PATH_BYTES
        while True:
            text = ctypes.create_string_buffer(capacity)
            if (length := self._call("path", number, text, capacity)) < capacity:
                return os.fsdecode(text.value)
            capacity = length + 1

    def index(self, path: str | os.PathLike[str]) -> int:
        """Of the sample with that path, or that a symbolic link of that path leads to."""
        return self._call("find", encoded(os.fspath(path)))

    @property
    def bytes_fetched(self) -> int:
        """Of file data, by this process."""
        return self._call("bytes_fetched")

    def __getitem__(self, index: SupportsIndex) -> bytes:
        return bytes(self.read_batch([index])[0])

    def __getitems__(self, indices: Iterable[SupportsIndex]) -> list[bytes]:
        # DataLoader would else pass over a subclass's own __getitem__.
        if type(self).__getitem__ is not Dataset.__getitem__:
            return [self[index] for index in indices]
        return list(map(bytes, self.read_batch(indices)))

    def __iter__(self) -> Iterator[bytes]:
        return map(self.__getitem__, range(self._count))

    @overload
    def read_batch(
        self,
        indices: Iterable[SupportsIndex],
        ranges: Iterable[tuple[int, int]] | None = None,
        *,
        errors: Literal["raise"] = "raise",
    ) -> list[memoryview]: ...

    @overload
    def read_batch(
        self,
        indices: Iterable[SupportsIndex],
        ranges: Iterable[tuple[int, int]] | None = None,
        *,
        errors: Literal["return"],
    ) -> list[memoryview | OSError]: ...

    def read_batch(
        self,
        indices: Iterable[SupportsIndex],
        ranges: Iterable[tuple[int, int]] | None = None,
        *,
        errors: str = "raise",
    ) -> list[Any]:
        """Reads whole samples, or of each its range: an offset, and the most bytes.

        The results are views of one buffer. With errors="return", a sample that cannot be read
        gives an OSError in its place.
        """
        if errors not in ("raise", "return"):
            raise ValueError(f'errors must be "raise" or "return", not {errors!r}')
        numbers = self._numbers(indices)
        lengths = self._sizes(numbers)
        reads = zeros(len(numbers) * c.READ_WORDS)
        if ranges is not None:
            wanted = list(ranges)
            if len(wanted) != len(numbers) or any(min(each) < 0 for each in wanted):
                raise ValueError("each index needs a range, of two numbers that are not negative")
            for i, (offset, length) in enumerate(wanted):
                reads[i * c.READ_WORDS + c.OFFSET] = offset = min(offset, lengths[i])
                lengths[i] = min(length, lengths[i] - offset)
        bounds = list(accumulate(lengths, initial=0))
        memory = bytearray(bounds[-1] + 1)
        address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        starts = array("q", list(accumulate(lengths, initial=address)))
        reads[c.INDEX :: c.READ_WORDS] = numbers
        reads[c.LENGTH :: c.READ_WORDS] = lengths
        reads[c.BUFFER :: c.READ_WORDS] = starts[:-1]
        failure = self._read(reads, memory)
        view = memoryview(memory)
        samples: list[Any] = [view[start:end] for start, end in zip(bounds, bounds[1:])]
        if failure:
            codes = [-result for result in reads[c.RESULT :: c.READ_WORDS]]
            for i in [i for i, code in enumerate(codes) if code > 0]:
                reason = f"cannot read sample {numbers[i]} of {self.label}: {os.strerror(codes[i])}"
                samples[i], failure = OSError(codes[i], failure or reason), ""
                if errors == "raise":
                    raise samples[i]
        return samples

    def _read(self, reads: array[int], memory: bytearray) -> str:
        """Gives the first failure, if there is one."""
        batch = c_void_p()
        LENT[id(reads)] = reads, memory
        try:
            self._call("submit", address_of(reads), len(reads) // c.READ_WORDS, byref(batch))
            failures = c.call("wait", batch, -1)
            return os.fsdecode(c.library().stokefs_error()) if failures else ""
        finally:
            c.library().stokefs_free_batch(batch)
            del LENT[id(reads)]

    def _list(self, folder: str) -> tuple[bytes, array[int]]:
        """Its entries' names, each with a final zero byte, and their indices."""
        with self._listing(folder) as listing:
            indices = ctypes.string_at(listing.indices, 8 * listing.count) if listing.count else b""
            return ctypes.string_at(listing.names, listing.names_bytes), array("q", indices)

    @contextmanager
    def _listing(self, folder: str) -> Iterator[c.Listing]:
        listing = ctypes.POINTER(c.Listing)()
        try:
            self._call("list", encoded(folder), byref(listing))
            yield listing.contents
        finally:
            c.library().stokefs_free_listing(listing)

    def pack_shuffle(
        self,
        seed: int = 0,
        epoch: int = 0,
        *,
        rank: int = 0,
        ranks: int = 1,
        window: int | None = None,
        among: Iterable[SupportsIndex] | None = None,
    ) -> array[int]:
        """One rank's order for an epoch: packs are shuffled, then samples within windows of packs.

        It gives indices; or with `among`, places in that list of indices.
        """
        if not 0 <= rank < ranks < 1 << 32:
            raise ValueError(f"there is no rank {rank} among {ranks}")
        if window is not None and not 0 < window < 1 << 32:
            raise ValueError(f"a window cannot have {window} packs")
        numbers = None if among is None else self._numbers(among)
        count = self._count if numbers is None else len(numbers)
        order = zeros(-(-count // ranks))
        shuffle = c.Shuffle(ctypes.sizeof(c.Shuffle), window or 0, seed, epoch, rank, ranks)
        chosen = None if numbers is None else address_of(numbers)
        self._call("pack_shuffle", byref(shuffle), chosen, count, address_of(order))
        return order
