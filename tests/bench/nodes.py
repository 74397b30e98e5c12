"""A job of many nodes, which each read a share of a dataset from one store, with no hints."""

import json
import multiprocessing
import random
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from multiprocessing.synchronize import Barrier
from pathlib import Path
from statistics import median

from machine import KIB, MIB, Dataset, run
from pool import Bench, Figure, Pool

RATE = 100 * MIB
NODES = [2, 8, 64]
LEAST_RANKS = 8
SHAPES = {
    "110 KiB files": Dataset("photos", 4000, 110 * KIB),
    "4 KiB files": Dataset("icons", 20_000, 4 * KIB),
}


def train(tree: Path, rank: int, ranks: int, barrier: Barrier) -> None:
    paths = sorted(map(str, tree.glob("*/*")))
    random.Random(1).shuffle(paths)
    barrier.wait()
    for path in paths[rank::ranks]:
        with open(path, "rb", buffering=0) as file:
            file.read()
    barrier.wait()


def epoch(pool: Pool, name: str, nodes: int, prefetch: str) -> tuple[float, int]:
    """Its seconds, and the bytes that the mounts fetched."""
    points = [pool.work / f"node{number}" for number in range(nodes)]
    ranks = max(nodes, LEAST_RANKS)
    barrier = multiprocessing.Barrier(ranks + 1, timeout=600)
    with ExitStack() as stack:
        for point in points:
            log = pool.work / "mount.log"
            run(*pool.program, "mount", point, "--prefetch", prefetch, "--log", log)
            stack.callback(run, *pool.program, "umount", "--force", point)
        for rank in range(ranks):
            tree = points[rank % nodes] / name
            process = multiprocessing.Process(target=train, args=[tree, rank, ranks, barrier])
            process.start()
            stack.callback(process.join)
        barrier.wait()
        began = time.perf_counter()
        barrier.wait()
        seconds = time.perf_counter() - began
        stats = [json.loads(run(*pool.program, "stats", point, "--json")) for point in points]
    return seconds, sum(each["bytes_fetched"] for each in stats)


def measure(bench: Bench) -> Iterator[Figure]:
    with bench.pool(RATE) as pool:
        for shape, data in SHAPES.items():
            source = bench.source(data)
            total = sum(path.stat().st_size for path in source.glob("*/*"))
            pool.stage(source)
            for nodes in dict.fromkeys(max(each // bench.shrink, 2) for each in NODES):
                name = f"{nodes} nodes, {shape}"
                print(f"nodes: {name}", file=sys.stderr)
                ratios, most_fetched = [], 0
                for _ in range(bench.runs):
                    without, _ = epoch(pool, source.name, nodes, "off")
                    seconds, fetched = epoch(pool, source.name, nodes, "auto")
                    ratios.append(seconds / without)
                    most_fetched = max(most_fetched, fetched)
                yield Figure(f"{name}: copies of the dataset", most_fetched / total, most=1.3)
                yield Figure(f"{name}: time against --prefetch off", median(ratios), most=1.15)
