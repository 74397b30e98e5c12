"""How jobs share a saturated store and the metadata service, and what encryption costs."""

import json
import os
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from statistics import median

from machine import KIB, MIB, Dataset, run, running, timed
from pool import Bench, Figure, Pool

RATE = 80 * MIB
SECONDS = 6
STREAMS = Dataset("streams", 16, 64 * MIB)
SHAPES = {
    "4 KiB files": Dataset("small", 40_000, 4 * KIB),
    "140 MiB files": Dataset("large", 8, 140 * MIB),
}
RIVALS = 16
TIGHT_LOOPS = {
    "create and delete": "open(own, 'w').close(); os.unlink(own)",
    "list a large folder": "os.listdir(top)",
    "write and fsync": "f = open(own, 'wb', 0); f.write(bytes(30000)); os.fsync(f); f.close()",
}


class Job:
    """Threads that read a file each, again and again, with the page cache dropped."""

    def __init__(self, tree: Path, threads: int, block: int, pause: float = 0) -> None:
        self.block, self.pause, self.is_over = block, pause, False
        self.counts = [0] * threads
        files = sorted(path for path in tree.rglob("*") if path.is_file())
        self.threads = [threading.Thread(target=self.read, args=[n, files]) for n in range(threads)]

    def read(self, number: int, files: list[Path]) -> None:
        while not self.is_over:
            with files[number % len(files)].open("rb", 0) as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
                while not self.is_over and (data := file.read(self.block)):
                    self.counts[number] += len(data)
                    time.sleep(self.pause)


def rates_of(seconds: float, *jobs: Job) -> list[float]:
    threads = [thread for job in jobs for thread in job.threads]
    for thread in threads:
        thread.start()
    time.sleep(seconds / 3)
    before = [sum(job.counts) for job in jobs]
    took = timed(lambda: time.sleep(seconds))
    rates = [(sum(job.counts) - first) / took for job, first in zip(jobs, before, strict=True)]
    for job in jobs:
        job.is_over = True
    for thread in threads:
        thread.join()
    return rates


@contextmanager
def tenant(pool: Pool, name: str, weight: int, *options: str) -> Iterator[Path]:
    """The dataset, through a mount that has a grant of its own."""
    point, held = pool.work / f"tenant{weight}{len(options)}", pool.work / "grant.toml"
    run(*pool.program, "grant", "--read", name, "--weight", weight, "--output", held)
    run(*pool.program[:-1], held, "mount", point, "--log", pool.work / "mount.log", *options)
    try:
        yield point / name
    finally:
        run(*pool.program, "umount", "--force", point)


def sharing(bench: Bench) -> Iterator[Figure]:
    source, seconds = bench.source(STREAMS), max(SECONDS / bench.shrink, 0.3)
    with bench.pool(RATE) as pool:
        pool.stage(source)
        for threads in [(16, 16), (16, 1), (1, 16)]:
            with tenant(pool, source.name, 1) as one, tenant(pool, source.name, 3) as three:
                jobs = Job(one, threads[0], MIB), Job(three, threads[1], MIB)
                low, high = rates_of(seconds, *jobs)
            name = f"Weights 1 and 3, with {threads[0]} and {threads[1]} readers"
            yield Figure(f"{name}: off that split by", abs(high / max(low, 1) / 3 - 1), most=0.15)
            yield Figure(f"{name}: share of the store in use", (low + high) / RATE)
        for options in map(str.split, ["", "--prefetch off"]):
            rates = []
            for rivals in [0, 16]:
                with (
                    tenant(pool, source.name, 1, *options) as own,
                    tenant(pool, source.name, 2) as other,
                ):
                    modest, greedy = Job(own, 1, 128 * KIB, pause=0.008), Job(other, rivals, MIB)
                    rates.append(rates_of(seconds, modest, greedy))
            name = "A job that needs a fifth of the store, beside a greedy one"
            name += ", --prefetch off" if options else ""
            yield Figure(f"{name}: slowed by", 1 - rates[1][0] / rates[0][0], most=0.1)
            yield Figure(f"{name}: share of the store in use", sum(rates[1]) / RATE)


@contextmanager
def own_volume(pool: Pool, name: str) -> Iterator[Path]:
    """Through a mount that has a grant of its own."""
    point, held = pool.work / name, pool.work / f"{name}.toml"
    run(*pool.program, "grant", "--write", name, "--output", held)
    program = [*pool.program[:-1], held]
    run(*program, "scratch", "create", name)
    run(*program, "mount", point, "--scratch", name, "--log", pool.work / "mount.log")
    try:
        yield point
    finally:
        run(*pool.program, "umount", "--force", point)


def fsync_seconds(path: Path, count: int) -> float:
    with path.open("wb", 0) as file:

        def append() -> None:
            file.write(bytes(4 * KIB))
            os.fsync(file.fileno())

        return median(timed(append) for _ in range(count))


def metadata(bench: Bench) -> Iterator[Figure]:
    count = max(2000 // bench.shrink, 5)
    with (
        bench.pool(None) as pool,
        own_volume(pool, "own") as own,
        own_volume(pool, "other") as other,
    ):
        for number in range(count):
            (other / f"file{number}").touch()
        for name, step in TIGHT_LOOPS.items():
            ratios = []
            for _ in range(bench.runs):
                alone = fsync_seconds(own / "log", count)
                with ExitStack() as stack:
                    for number in range(RIVALS):
                        script = f"import os, sys\ntop, own = sys.argv[1:]\nwhile True: {step}"
                        words = [sys.executable, "-c", script, other, other / f"rival{number}"]
                        stack.enter_context(running(pool.work / "rival.log", *words))
                    time.sleep(1 / bench.shrink)
                    ratios.append(fsync_seconds(own / "log", count // 4) / alone)
            name = f"An fsync beside {RIVALS} processes of another tenant that {name}: slowed by"
            yield Figure(name, median(ratios), most=2)


def encryption(bench: Bench) -> Iterator[Figure]:
    seconds = defaultdict(list)
    modes: list[list[str]] = [["--no-encrypt"], ["--encrypt"]]
    for turn in range(bench.runs):
        for options in modes:
            with ExitStack() as stack:
                pool = Pool(stack, bench.build, bench.work, bench.network, [None], options)
                for shape, data in SHAPES.items():
                    source = bench.source(data)
                    run(bench.build / "tests/reader", "epoch", source)
                    took = timed(partial(pool.stage, source))
                    seconds[f"staging {shape}", options == ["--encrypt"]].append(took)
                    with pool.mounted() as point:
                        words = ["epoch", point / source.name, f"seed={turn + 1}"]
                        took = json.loads(run(bench.build / "tests/reader", *words))["seconds"]
                    seconds[f"a cold epoch of {shape}", options == ["--encrypt"]].append(took)
    for work in dict.fromkeys(work for work, _ in seconds):
        ratio = median(seconds[work, False]) / median(seconds[work, True])
        yield Figure(f"Speed with encryption against without: {work}", ratio)


def measure(bench: Bench) -> Iterator[Figure]:
    print("tenants: sharing the servers, and encryption", file=sys.stderr)
    yield from sharing(bench)
    yield from metadata(bench)
    yield from encryption(bench)
