"""Datasets of up to 50 million files, which are staged as a tar on a pipe with default settings."""

import os
import random
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from machine import MIB, drop_caches, peak_bytes, run, timed
from pool import Bench, Figure, Pool
from swarm import mounted_nodes

SIZES = [1_000_000, 10_000_000, 50_000_000]
FOLDERS = 4_000_000
READS = 300_000


def stage(bench: Bench, pool: Pool, files: int, shape: str = "tar") -> int:
    """Gives the most memory that the stage has had."""
    with subprocess.Popen(
        [bench.build / "tests/many_files", shape, str(files)], stdout=subprocess.PIPE
    ) as tar:
        words = list(map(str, [*pool.program, "stage", "--unpack", "-", "set"]))
        stager = subprocess.Popen(words, stdin=tar.stdout, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(stager.pid, 0)
    if status != 0:
        sys.exit("the stage has failed")
    return int(usage.ru_maxrss) * 1024


def read(bench: Bench, top: Path, files: int, count: int) -> None:
    run(bench.build / "tests/many_files", "read", files, top, count, random.randrange(1 << 30))


def measure_size(bench: Bench, files: int) -> dict[str, float]:
    print(f"files: {files:,}", file=sys.stderr)
    figures = {}
    with bench.pool(None) as pool:
        began = time.perf_counter()
        figures["stage's memory, MiB"] = stage(bench, pool, files) / MIB
        figures["staging, microseconds a file"] = (time.perf_counter() - began) / files * 1e6
        drop_caches()
        began = time.perf_counter()
        with mounted_nodes(bench, pool, 1) as job:
            top = job.points[0] / "set"
            read(bench, top, files, 1)
            figures["mount and first read, s"] = time.perf_counter() - began
            reads = READS // bench.shrink
            figures["shuffled reads a second"] = reads / timed(
                lambda: read(bench, top, files, reads)
            )
            figures["index fetched, MiB"] = job.stats("index_bytes_fetched")[0] / MIB
            figures["mount's memory, MiB"] = peak_bytes(job.stats("worker_pid")) / MIB
        figures["service's memory, MiB"] = peak_bytes([pool.meta]) / MIB
    return figures


def measure(bench: Bench) -> Iterator[Figure]:
    limits = {"memory": 1024, "first read": 1}
    measured: dict[int, dict[str, float]] = {files // bench.shrink: {} for files in SIZES}
    for files in measured:
        measured[files] = measure_size(bench, files)
        for name, value in measured[files].items():
            most = next((limit for word, limit in limits.items() if word in name), None)
            yield Figure(f"{files:,} files: {name}", value, most=most)
    least, most_files = (measured[pick(measured)] for pick in [min, max])
    name = "shuffled reads a second"
    yield Figure("Shuffled reads, most files against fewest", most_files[name] / least[name], 0.7)
    folders = FOLDERS // bench.shrink
    with bench.pool(None) as pool:
        memory = stage(bench, pool, folders, "folders") / MIB
    yield Figure(
        f"{folders:,} folders, each with a hard link: stage's memory, MiB", memory, most=1024
    )
