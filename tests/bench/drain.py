"""Draining a volume to a directory, beside a copy from ext4, and what a small round costs."""

import os
import shutil
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from statistics import median

from machine import GIB, KIB, MIB, Dataset, drop_caches, run, timed
from pool import Bench, Figure
from scratch import WRITERS, in_parallel
from sides import StokeFS

SMALL_FILES = 20_000
MANY_FILES = 1_000_000
FILES_PER_FOLDER = 1000
ROUNDS = 15
CHAIN_LEVELS = 1000  # As deep as a volume allows.


class Volume:
    """One that drains, with a mount and servers of its own, which `stack` ends."""

    def __init__(self, stack: ExitStack, bench: Bench) -> None:
        work = bench.work / "drain"
        stack.callback(shutil.rmtree, work)
        self.ours = StokeFS(stack, bench.build, work, bench.network)
        run(*self.ours.nearby, "scratch", "create", "bench", "--drain-to", work / "target")
        self.ours.mount_options = ["--scratch", "bench"]
        self.tree = stack.enter_context(self.ours.view(Path(), bench.network.enter())).tree

    def drain_seconds(self) -> float:
        return timed(lambda: run(*self.ours.nearby, "drain", "bench", "--wait"))


@contextmanager
def new_volume(bench: Bench) -> Iterator[Volume]:
    with ExitStack() as stack:
        yield Volume(stack, bench)


def copy_seconds(source: Path, copy: Path) -> float:
    seconds = timed(lambda: run("cp", "-r", source, copy)) + timed(os.sync)
    shutil.rmtree(copy)
    return seconds


def speed(bench: Bench, name: str, dataset: Dataset) -> Iterator[Figure]:
    source, drains, copies = bench.work / dataset.name, [], []
    dataset.make(source)
    for _ in range(bench.runs):
        drop_caches()
        copies.append(copy_seconds(source, bench.work / "copy"))
        with new_volume(bench) as volume:
            run("cp", "-r", source, volume.tree)
            drop_caches()
            drains.append(volume.drain_seconds())
    shutil.rmtree(source)
    yield Figure(f"Draining {name}: seconds", median(drains))
    yield Figure(f"Draining {name}: against cp and sync", median(copies) / median(drains))


def make_empty_files(tree: Path, numbers: range, rank: int) -> None:
    for number in numbers[rank::WRITERS]:
        folder = tree / str(number // FILES_PER_FOLDER)
        try:
            os.mknod(folder / str(number))
        except FileNotFoundError:
            folder.mkdir(exist_ok=True)
            os.mknod(folder / str(number))


def small_round_seconds(volume: Volume, numbers: range) -> float:
    """Once the volume has those files too."""
    in_parallel(partial(make_empty_files, volume.tree, numbers))
    volume.drain_seconds()
    os.sync()
    seconds = []
    for turn in range(ROUNDS):
        (volume.tree / f"0/step-{numbers.stop}-{turn}").write_text("1")
        seconds.append(volume.drain_seconds())
    return median(seconds)


def longest_wait(volume: Volume, work: Callable[[], object]) -> float:
    longest = 0.0
    with ThreadPoolExecutor(1) as pool:
        working = pool.submit(work)
        while not wait([working], timeout=0.005).done:
            longest = max(longest, timed(partial(os.statvfs, volume.tree)))
        working.result()
    return longest


def measure_stalls(bench: Bench) -> Iterator[Figure]:
    levels = max(CHAIN_LEVELS // bench.shrink, 1)
    with new_volume(bench) as volume:
        steps: dict[str, Callable[[], object]] = {
            "Making": partial(run, "mkdir", "-p", volume.tree / ("d/" * levels)),
            "Draining": volume.drain_seconds,
            "Removing": partial(run, "rm", "-r", volume.tree / "d"),
        }
        waits = {verb: longest_wait(volume, work) for verb, work in steps.items()}
        run("rm", "-r", bench.work / "drain/target")  # It is too deep for Python to remove.
    for verb, seconds in waits.items():
        name = f"{verb} a chain of {levels:,} folders: another client's longest wait, ms"
        yield Figure(name, seconds * 1000, most=100)


def measure_speeds(bench: Bench) -> Iterator[Figure]:
    print("drain: a checkpoint, and small files", file=sys.stderr)
    shards = Dataset("shards", WRITERS, max(GIB // bench.shrink, MIB))
    yield from speed(bench, "a checkpoint", shards)
    small = Dataset("small", max(SMALL_FILES // bench.shrink, 1), 4 * KIB)
    yield from speed(bench, "4 KiB files", small)


def measure_rounds(bench: Bench) -> Iterator[Figure]:
    print("rounds: one new file among few, and among many", file=sys.stderr)
    many = max(MANY_FILES // bench.shrink, 2)
    few = max(many // 1000, 1)
    with new_volume(bench) as volume:
        among_few = small_round_seconds(volume, range(few))
        among_many = small_round_seconds(volume, range(few, many))
    yield Figure(f"drain --wait for one new file among {few:,}: ms", among_few * 1000)
    yield Figure(f"The same among {many:,}, against that", among_many / among_few, most=2)
