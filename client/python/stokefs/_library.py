"""libstokefs, through ctypes. stokefs.h says what each function does."""

from __future__ import annotations

import ctypes
import errno
import functools
import os
import shutil
import sys
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any

NAME = "libstokefs.so.0"
NO_RDMA, NO_CACHE, INTERRUPTIBLE = 1, 2, 4
FOLDER, BROKEN_LINK, OUTSIDE_LINK = -1, -2, -3

# The words of a stokefs_read.
INDEX, OFFSET, LENGTH, BUFFER, RESULT, READ_WORDS = range(6)


class Options(ctypes.Structure):
    _fields_ = [
        ("size", c_uint32),
        ("flags", c_uint32),
        ("timeout_ms", c_uint64),
        ("index_bytes", c_uint64),
        ("cache_bytes", c_uint64),
    ]


class Shuffle(ctypes.Structure):
    _fields_ = [
        ("size", c_uint32),
        ("window", c_uint32),
        ("seed", c_uint64),
        ("epoch", c_uint64),
        ("rank", c_uint32),
        ("ranks", c_uint32),
    ]


class Listing(ctypes.Structure):
    _fields_ = [
        ("count", c_size_t),
        ("names", c_void_p),
        ("names_bytes", c_size_t),
        ("indices", c_void_p),
    ]


SIGNATURES: dict[str, list[Any]] = {  # What it gives, and then what it takes.
    "error": [c_char_p],
    "connect": [c_int, c_char_p, POINTER(Options), POINTER(c_void_p)],
    "disconnect": [None, c_void_p],
    "open": [c_int, c_void_p, c_char_p, POINTER(c_void_p)],
    "close": [None, c_void_p],
    "release": [None, c_void_p],
    "label": [c_char_p, c_void_p],
    "id": [c_char_p, c_void_p],
    "count": [c_uint64, c_void_p],
    "sizes": [c_int, c_void_p, c_void_p, c_size_t, c_void_p],
    "path": [c_int64, c_void_p, c_uint64, c_char_p, c_size_t],
    "find": [c_int64, c_void_p, c_char_p],
    "list": [c_int, c_void_p, c_char_p, POINTER(POINTER(Listing))],
    "free_listing": [None, POINTER(Listing)],
    "submit": [c_int, c_void_p, c_void_p, c_size_t, POINTER(c_void_p)],
    "wait": [c_int, c_void_p, c_int64],
    "free_batch": [None, c_void_p],
    "pack_shuffle": [c_int, c_void_p, POINTER(Shuffle), c_void_p, c_uint64, c_void_p],
    "bytes_fetched": [c_int64, c_void_p],
}


def places() -> list[str]:
    if chosen := os.environ.get("STOKEFS_LIBRARY"):
        return [os.path.join(chosen, NAME) if os.path.isdir(chosen) else chosen]
    folders = [os.path.join(sys.prefix, "lib")]
    if program := shutil.which("stokefs"):
        beside = os.path.dirname(os.path.realpath(program))
        folders = [beside, f"{beside}/../lib", f"{beside}/../lib64", *folders]
    paths = [os.path.join(folder, NAME) for folder in folders]
    return [*filter(os.path.exists, paths), NAME]


@functools.cache
def library() -> ctypes.CDLL:
    problems = []
    for place in places():
        try:
            loaded = ctypes.CDLL(place)
            for name, (gives, *takes) in SIGNATURES.items():
                function = getattr(loaded, f"stokefs_{name}")
                function.restype, function.argtypes = gives, takes
        except (OSError, AttributeError) as problem:
            problems.append(str(problem))
        else:
            return loaded
    raise OSError(
        f"cannot load {NAME}: {'; '.join(problems)}\n"
        "In a checkout of StokeFS, run: cmake -S . -B build && cmake --build build\n"
        "Then run cmake --install build, put build on the PATH, or set STOKEFS_LIBRARY to the file."
    )


def last_error(code: int) -> OSError:
    return OSError(code, os.fsdecode(library().stokefs_error()))


def call(name: str, *arguments: Any) -> int:
    """Raises if it fails. A signal interrupts it for its handler, which may raise."""
    function = getattr(library(), f"stokefs_{name}")
    while (outcome := function(*arguments)) == -errno.EINTR:
        pass
    if outcome < 0:
        raise last_error(-outcome)
    return int(outcome)
