"""The default benchmark: one shape on an embedded cluster, staged and read cold and warm."""

import argparse
import json
import math
import os
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from machine import Dataset, describe_machine, drop_caches, run, timed

WARM_EPOCHS = 3  # In each run: one is so short that it is mostly noise.
TARGETS = {"cold epoch": 1.5, "warm epoch": 0.9, "staging": 2.0}
TARGET_SHAPE = {"files": 100_000, "size": 4096, "readers": 4}  # The targets are for this alone.


@dataclass
class Row:
    workload: str
    local_files_per_s: float
    stokefs_files_per_s: float
    ratio: float
    target: float | None
    local_seconds: list[float]
    stokefs_seconds: list[float]


class Bench:
    def __init__(self, options: argparse.Namespace, work: Path) -> None:
        self.options = options
        self.work = work
        self.source = work / "source"
        self.point = work / "mount"
        self.seconds: dict[tuple[str, str], list[float]] = defaultdict(list)
        self.counters: dict[str, list[int]] = defaultdict(list)
        self.expected_sum: int | None = None

    def stokefs(self, *words: object) -> str:
        return run(self.options.build / "stokefs", *words)

    def epoch(self, tree: Path, seed: int) -> float:
        program = self.options.build / "tests/reader"
        settings = [f"readers={self.options.readers}", f"seed={seed}"]
        result = json.loads(run(program, "epoch", tree, *settings))
        if self.expected_sum is None:
            self.expected_sum = result["sum"]
        if (result["files"], result["sum"]) != (self.options.files, self.expected_sum):
            sys.exit(f"{tree} does not hold what the source does")
        return float(result["seconds"])

    @contextmanager
    def mounted(self) -> Iterator[None]:
        self.stokefs("mount", self.point)
        try:
            yield
        finally:
            self.stokefs("umount", "--force", self.point)

    def stats(self) -> Any:
        return json.loads(self.stokefs("stats", self.point, "--json"))

    def prepare_staging(self) -> None:
        """Puts the source in memory, with nothing left to write."""
        self.epoch(self.source, 0)
        os.sync()

    def measure_cold(self, side: str, tree: Path, number: int) -> None:
        drop_caches()
        self.seconds["cold epoch", side].append(self.epoch(tree, WARM_EPOCHS + number))

    def measure_warm(self, side: str, tree: Path) -> None:
        self.seconds["warm epoch", side] += [self.epoch(tree, seed) for seed in range(WARM_EPOCHS)]

    def measure_local(self, number: int) -> None:
        copy = self.work / f"copy{number}"
        self.prepare_staging()
        copying = timed(lambda: (run("cp", "-r", self.source, copy), run("sync")))
        self.seconds["staging", "local"].append(copying)
        self.measure_cold("local", copy, number)
        self.measure_warm("local", copy)

    def measure_stokefs(self, number: int) -> None:
        name = f"copy{number}"
        self.prepare_staging()
        staging = timed(lambda: self.stokefs("stage", self.source, name))
        self.seconds["staging", "stokefs"].append(staging)
        with self.mounted():
            self.measure_cold("stokefs", self.point / name, number)
            cold = self.stats()
            self.measure_warm("stokefs", self.point / name)
            warm = self.stats()
        self.counters["cold_fuse_requests"].append(cold["fuse_requests"])
        self.counters["cold_bytes_fetched"].append(cold["bytes_fetched"])
        warm_requests = warm["fuse_requests"] - cold["fuse_requests"]
        self.counters["warm_fuse_requests"].append(math.ceil(warm_requests / WARM_EPOCHS))

    def measure(self) -> None:
        Dataset("source", self.options.files, self.options.size).make(self.source)
        self.stokefs("up")
        try:
            # The disk's speed drifts, so the two take turns, and turns at going first. Nothing is
            # deleted in between: ext4 is slow to reuse inodes that were freed a moment ago.
            for number in range(self.options.runs):
                print(f"run {number + 1} of {self.options.runs}", file=sys.stderr)
                sides = [self.measure_local, self.measure_stokefs]
                for side in sides if number % 2 == 0 else reversed(sides):
                    side(number)
        finally:
            self.stokefs("down")

    def rows(self) -> list[Row]:
        rows = []
        has_targets = TARGET_SHAPE.items() <= vars(self.options).items()
        for workload in TARGETS:
            target = TARGETS[workload] if has_targets else None
            local, ours = self.seconds[workload, "local"], self.seconds[workload, "stokefs"]
            rates = [self.options.files / statistics.median(times) for times in (local, ours)]
            rows.append(Row(workload, rates[0], rates[1], rates[1] / rates[0], target, local, ours))
        return rows


def report(bench: Bench) -> None:
    options = bench.options
    machine = describe_machine(bench.work)
    file_system = machine["file_system"]
    setting = {
        "files": options.files,
        "file_bytes": options.size,
        "readers": options.readers,
        "runs": options.runs,
        **machine,
    }
    counters = {name: statistics.median_high(counts) for name, counts in bench.counters.items()}
    if options.json:
        print(json.dumps({**setting, **counters, "rows": [asdict(row) for row in bench.rows()]}))
        return
    print(", ".join(f"{key} {value}" for key, value in setting.items()))
    print(f"{'':12}{file_system + ' files/s':>16}{'StokeFS files/s':>18}{'ratio':>8}")
    for row in bench.rows():
        line = f"{row.workload:12}{row.local_files_per_s:16,.0f}{row.stokefs_files_per_s:18,.0f}"
        line += f"{row.ratio:8.2f}"
        if row.target is not None:
            line += f"  target {row.target}: {'met' if row.ratio >= row.target else 'missed'}"
        print(line)
    for name, count in counters.items():
        print(f"{name.replace('_', ' ')}: {count:,}")
