"""Datasets that are staged on demand, from a slow S3 service."""

import random
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

import slow_source
from machine import KIB, MIB, Dataset, Words, run, running, wait_for
from pool import Bench, Figure, Pool
from s3 import SETTINGS
from swarm import NODES, mounted_nodes

DATASETS = {
    "110 KiB files": Dataset("demanded", 10_000, 110 * KIB),
    "64 MiB shards": Dataset("demanded-shards", 16, 64 * MIB),
}
WORKERS = 4
BATCH_FILES, BATCH_BYTES = 32, 4 * MIB
ASK_SENT = f"""
from urllib.request import ProxyHandler, build_opener
print(build_opener(ProxyHandler({{}})).open("http://127.0.0.1:{slow_source.PORT}/sent").read().decode())
"""


class Trial:
    def __init__(self, bench: Bench, source: Path) -> None:
        self.bench, self.source = bench, source
        self.names = [str(path.relative_to(source)) for path in sorted(source.glob("*/*"))]
        self.total_bytes = sum((source / name).stat().st_size for name in self.names)

    def sent_bytes(self) -> int:
        return int(run(*self.bench.network.enter(), sys.executable, "-c", ASK_SENT))

    def shuffled(self, seed: int) -> list[str]:
        return random.Random(seed).sample(self.names, len(self.names))

    @staticmethod
    def program(pool: Pool) -> Words:
        return ["env", *SETTINGS, *pool.program]

    @contextmanager
    def loading(self, pool: Pool) -> Iterator[None]:
        with running(pool.work / "load.log", *self.program(pool), "load", "set"):
            yield

    def stage(self, pool: Pool, *options: str) -> None:
        run(*self.program(pool), "stage", "s3://bucket", "set", *options)

    def epoch(self, top: Path, seed: int) -> None:
        def is_right(name: str) -> bool:
            return (top / name).read_bytes() == (self.source / name).read_bytes()

        with ThreadPoolExecutor(WORKERS) as workers:
            if not all(workers.map(is_right, self.shuffled(seed))):
                sys.exit("a file's bytes are wrong")

    def first_batch(self, seed: int) -> float:
        """From the listing's end until each of a DataLoader's workers has read one batch."""

        def read_batch(paths: list[Path]) -> None:
            left = BATCH_BYTES
            for path in paths[:BATCH_FILES]:
                with path.open("rb") as file:
                    left -= len(file.read(left))

        with self.bench.pool(None) as pool:
            self.stage(pool, "--on-demand")
            began = time.perf_counter()
            with self.loading(pool), mounted_nodes(self.bench, pool, 1) as job:
                paths = [job.points[0] / "set" / name for name in self.shuffled(seed)]
                with ThreadPoolExecutor(WORKERS) as workers:
                    list(workers.map(read_batch, (paths[n::WORKERS] for n in range(WORKERS))))
                return time.perf_counter() - began

    def first_epoch(self, seed: int, *options: str) -> float:
        with self.bench.pool(None) as pool, ExitStack() as stack:
            began = time.perf_counter()
            self.stage(pool, *options)
            if options:
                stack.enter_context(self.loading(pool))
            job = stack.enter_context(mounted_nodes(self.bench, pool, 1))
            self.epoch(job.points[0] / "set", seed)
            ended = time.perf_counter()
        return ended - began

    def copies_for_nodes(self) -> float:
        """All read the same tenth, as for validation, and then each its share."""
        nodes = max(NODES // self.bench.shrink, 3)
        names = [f"set/{name}" for name in self.shuffled(0)]
        shares = [names[: len(names) // 10] + names[rank::nodes] for rank in range(nodes)]
        before = self.sent_bytes()
        with self.bench.pool(None) as pool:
            self.stage(pool, "--on-demand")
            with self.loading(pool), mounted_nodes(self.bench, pool, nodes) as job:
                job.read("read", shares)
        return (self.sent_bytes() - before) / self.total_bytes

    def share_of_ideal_hits(self) -> float:
        """Each epoch has a new loader and mount, so that only the pool can give hits."""
        with ExitStack() as stack:
            bench, capacity = self.bench, ["--capacity", self.total_bytes // 3]
            pool = Pool(stack, bench.build, bench.work, bench.network, [None], (), capacity)
            self.stage(pool, "--on-demand")
            for seed in range(2):
                before = self.sent_bytes()
                with self.loading(pool), mounted_nodes(bench, pool, 1) as job:
                    self.epoch(job.points[0] / "set", seed)
        return 3 * (1 - (self.sent_bytes() - before) / self.total_bytes)

    def figures(self, what: str) -> Iterator[Figure]:
        seeds = range(self.bench.runs)
        yield Figure(
            f"{what}: seconds from the listing to the first batch",
            median(map(self.first_batch, seeds)),
            most=2,
        )
        ratios = [self.first_epoch(seed, "--on-demand") / self.first_epoch(seed) for seed in seeds]
        yield Figure(
            f"{what}: first epoch, against staging and then reading", median(ratios), most=1
        )
        yield Figure(
            f"{what}: copies from the source for 8 nodes", self.copies_for_nodes(), most=1.1
        )
        yield Figure(
            f"{what}: 3 x the pool, second epoch's share of the ideal hits",
            self.share_of_ideal_hits(),
            least=0.8,
        )


def measure(bench: Bench) -> Iterator[Figure]:
    log = bench.work / "source.log"
    listening = [*bench.network.enter(), "ss", "--listening", "--tcp", "--numeric"]
    for what, data in DATASETS.items():
        print(f"on demand: {what}", file=sys.stderr)
        source = bench.source(data)
        with running(log, *bench.network.enter(), sys.executable, slow_source.__file__, source):
            wait_for("the source", lambda: f":{slow_source.PORT} " in run(*listening), log)
            yield from Trial(bench, source).figures(what)
