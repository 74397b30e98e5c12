"""What --writable costs those who read unchanged files, and how fast it takes changes."""

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from machine import KIB, MIB, Dataset, drop_caches, run, timed
from pool import Bench, Figure, Pool
from swarm import mounted_nodes

DATASETS = {
    "4 KiB files": Dataset("beside-small", 100_000, 4 * KIB),
    "110 KiB files": Dataset("beside-images", 5000, 110 * KIB),
    "140 MiB files": Dataset("beside-shards", 4, 140 * MIB),
}
CHOICES: list[list[str]] = [[], ["--writable"], ["--writable=shared"]]


def epochs(bench: Bench, pool: Pool, name: str, seed: int, options: list[str]) -> list[float]:
    """The seconds of a cold and a warm one. A file is written beside the data first."""
    with mounted_nodes(bench, pool, 1, lambda _: [*options]) as job:
        top = job.points[0] / name
        if options:
            (top / "labels.cache").touch()
        drop_caches()
        words = [bench.build / "tests/reader", "epoch", top, f"seed={seed}"]
        return [float(json.loads(run(*words))["seconds"]) for _ in range(2)]


def write_file(path: Path, megabytes: int) -> None:
    with path.open("wb") as file:
        for _ in range(megabytes * MIB // (8 * KIB)):
            file.write(bytes(8 * KIB))
        file.flush()
        os.fsync(file.fileno())


def measure(bench: Bench) -> Iterator[Figure]:
    with bench.pool(None) as pool:
        for what, data in DATASETS.items():
            print(f"writable: {what}", file=sys.stderr)
            source = bench.source(data)
            pool.stage(source)
            epochs(bench, pool, source.name, 1, [])  # It pays for the first use of the memory.
            turns = [
                [epochs(bench, pool, source.name, seed + 1, choice) for choice in CHOICES]
                for seed in range(bench.runs)
            ]
            for number, kind in enumerate(["cold", "warm"]):
                for place, locks in enumerate(["local", "shared"], 1):
                    ratio = median(turn[0][number] / turn[place][number] for turn in turns)
                    name = f"{what}, {kind}, {locks} locks: speed against a plain mount"
                    yield Figure(name, ratio, least=0.9)
        with mounted_nodes(bench, pool, 1, lambda _: ["--writable"]) as job:
            megabytes = max(256 // bench.shrink, 1)
            seconds = timed(lambda: write_file(job.points[0] / source.name / "cache", megabytes))
        yield Figure("Writing a cache file from Python, MiB/s", megabytes / seconds)
