"""Measures a StokeFS mount and a local copy of the same files, on one disk, in one run."""

import argparse
import json
import math
import os
import random
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

DROP_CACHES = Path("/proc/sys/vm/drop_caches")
FILES_PER_FOLDER = 1000
STEP_SECONDS = 1800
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


def run(*words: object) -> str:
    command = [str(word) for word in words]
    done = subprocess.run(command, capture_output=True, text=True, timeout=STEP_SECONDS)
    if done.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")
    return done.stdout


def timed(step: Callable[[], object]) -> float:
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def drop_caches() -> None:
    os.sync()
    DROP_CACHES.write_text("3")


def make_source(root: Path, files: int, size: int) -> None:
    generator = random.Random(1)
    for number in range(files):
        folder = root / f"class{number // FILES_PER_FOLDER:04}"
        if number % FILES_PER_FOLDER == 0:
            folder.mkdir(parents=True)
        (folder / f"sample{number:08}.bin").write_bytes(generator.randbytes(size))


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
        program = self.options.build / "tests/epoch"
        result = json.loads(run(program, tree, self.options.readers, seed))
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
        make_source(self.source, self.options.files, self.options.size)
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
    file_system = run("findmnt", "--noheadings", "-o", "FSTYPE", "--target", bench.work).split()[-1]
    setting = {
        "files": options.files,
        "file_bytes": options.size,
        "readers": options.readers,
        "runs": options.runs,
        "file_system": file_system,
        "cores": len(os.sched_getaffinity(0)),
        "kernel": os.uname().release,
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


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(prog="tests/bench/run", description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--dir", type=Path, default="/var/tmp", help="on the disk to measure")
    parser.add_argument("--files", type=positive)
    parser.add_argument("--size", type=positive, help="bytes in each file")
    parser.add_argument("--readers", type=positive)
    parser.add_argument("--runs", type=positive, default=5, help="to take the median of")
    parser.add_argument("--json", action="store_true", help="print every run's times as JSON")
    parser.set_defaults(**TARGET_SHAPE)
    options = parser.parse_args()
    if not os.access(DROP_CACHES, os.W_OK):
        sys.exit(f"A cold run needs to write {DROP_CACHES}. Run this as root.")
    if not options.dir.is_dir():
        sys.exit(f"--dir {options.dir} is not a directory.")

    signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped"))
    work = Path(tempfile.mkdtemp(prefix="stokefs-bench-", dir=options.dir.resolve()))
    os.environ["STOKEFS_DIR"] = str(work / "cluster")
    os.environ.pop("STOKEFS_CLUSTER", None)
    try:
        bench = Bench(options, work)
        bench.measure()
        report(bench)
    finally:
        shutil.rmtree(work)


if __name__ == "__main__":
    main()
