"""Writing to a scratch volume and reading it back, beside ext4 and the networked peers."""

import json
import os
import random
import shutil
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from statistics import median

from machine import GIB, KIB, MIB, drop_caches, peak_bytes, run, timed
from peers import GlusterFS, MooseFS
from pool import Bench, Figure
from sides import Local, Side, StokeFS

WRITERS = 4
SMALL_FILES = 20_000
APPENDS = 10_000
NOISE = memoryview(random.Random(1).randbytes(16 * MIB))


def in_parallel(work: Callable[[int], object]) -> float:
    with ThreadPoolExecutor(WRITERS) as pool:
        return timed(lambda: list(pool.map(work, range(WRITERS))))


def write_part(tree: Path, part_bytes: int, is_shared: bool, rank: int) -> None:
    fd = os.open(tree / ("shared" if is_shared else str(rank)), os.O_CREAT | os.O_WRONLY)
    first = rank * part_bytes if is_shared else 0
    for done in range(0, part_bytes, MIB):
        start = (done // MIB * 4099 + rank) % (15 * MIB)
        os.pwrite(fd, NOISE[start : start + MIB], first + done)
    os.fsync(fd)
    os.close(fd)


def create_files(tree: Path, count: int, rank: int) -> None:
    (tree / str(rank)).mkdir()
    for number in range(count):
        fd = os.open(f"{tree}/{rank}/{number}", os.O_CREAT | os.O_WRONLY)
        os.write(fd, NOISE[number : number + 4 * KIB])
        os.close(fd)


def append_line(log: Path) -> None:
    fd = os.open(log, os.O_CREAT | os.O_WRONLY | os.O_APPEND)
    os.write(fd, NOISE[:100])
    os.close(fd)


class Scratch:
    def __init__(self, bench: Bench, ours: StokeFS, peers: list[Side]) -> None:
        self.bench, self.ours, self.peers = bench, ours, peers
        self.sides: list[Side] = [Local(), ours, *peers]
        self.part_bytes = max(GIB // bench.shrink // MIB, 1) * MIB

    @contextmanager
    def tree(self, side: Side, name: str) -> Iterator[Path]:
        """Through a fresh mount, with nothing cached."""
        drop_caches()
        with side.view(self.bench.work / name, self.bench.network.enter()) as view:
            view.tree.mkdir(exist_ok=True)
            yield view.tree

    def compared(
        self, name: str, unit: str, amount: float, seconds: dict[str, list[float]], **least: float
    ) -> Iterator[Figure]:
        speeds = {side: amount / median(times) for side, times in seconds.items()}
        for side, speed in speeds.items():
            yield Figure(f"{name}: {side}, {unit}", speed)
        ours = speeds[self.ours.name]
        yield Figure(f"{name}: against ext4", ours / speeds[Local.name], least.get("local"))
        if self.peers:
            best = max(speeds[peer.name] for peer in self.peers)
            yield Figure(f"{name}: against the best peer", ours / best, least.get("peer"))

    def checkpoints(self, is_shared: bool) -> Iterator[Figure]:
        writing, reading = defaultdict(list), defaultdict(list)
        reader = [self.bench.build / "tests/reader", "parts" if is_shared else "epoch"]
        sums = set()
        for _ in range(self.bench.runs):
            for side in self.sides:
                with self.tree(side, "checkpoint") as tree:
                    write = partial(write_part, tree, self.part_bytes, is_shared)
                    writing[side.name].append(in_parallel(write))
                with self.tree(side, "checkpoint") as tree:
                    read = json.loads(run(*reader, tree))
                    reading[side.name].append(read["seconds"])
                    sums.add((read["bytes"], read["sum"]))
                    shutil.rmtree(tree)
                self.ours.wait_for_deletions()
        if len(sums) != 1:
            sys.exit("the sides gave back different bytes")
        shape, mib = "one file" if is_shared else "a file each", WRITERS * self.part_bytes / MIB
        yield from self.compared(f"Writing, {shape}", "MiB/s", mib, writing, local=0.85)
        yield from self.compared(f"Reading back, {shape}", "MiB/s", mib, reading, local=0.9)

    def small_files(self) -> Iterator[Figure]:
        count, seconds = max(SMALL_FILES // self.bench.shrink // WRITERS, 1), defaultdict(list)
        for turn in range(self.bench.runs):
            for side in self.sides:
                with self.tree(side, f"small{turn}") as tree:
                    seconds[side.name].append(in_parallel(partial(create_files, tree, count)))
        yield from self.compared(
            "Creating 4 KiB files", "files/s", count * WRITERS, seconds, peer=2
        )

    def appends(self) -> Iterator[Figure]:
        tenth, firsts, ratios = max(APPENDS // self.bench.shrink // 10, 1), [], []
        for turn in range(self.bench.runs):
            with self.tree(self.ours, f"appends{turn}") as tree:
                times = [timed(partial(append_line, tree / "log")) for _ in range(10 * tenth)]
            firsts.append(sum(times[:tenth]))
            ratios.append(sum(times[-tenth:]) / firsts[-1])
        name = f"{10 * tenth:,} rounds of open, append, close"
        yield Figure(f"{name}: the first tenth, ms each", median(firsts) / tenth * 1000)
        yield Figure(f"{name}: the last tenth against the first", median(ratios), most=1.5)

    def memory(self, stack: ExitStack) -> Iterator[Figure]:
        work, network = self.bench.work / "slow", self.bench.network
        slow = StokeFS(stack, self.bench.build, work, network, ["--max-bandwidth", "40M"])
        run(*slow.nearby, "scratch", "create", "bench")
        slow.mount_options = ["--scratch", "bench", "--memory", "64M"]
        with slow.view(Path(), network.enter()) as view:
            in_parallel(partial(write_part, view.tree, max(self.part_bytes // 8, MIB), False))
            peak = peak_bytes(view.clients[:1]) / MIB
        yield Figure("A store at 40 MiB/s, --memory 64M: the worker resident, MiB", peak, most=64)


def measure(bench: Bench, with_peers: bool) -> Iterator[Figure]:
    print("scratch: checkpoints, small files and appends", file=sys.stderr)
    with ExitStack() as stack:
        ours = StokeFS(stack, bench.build, bench.work / "scratch", bench.network)
        run(*ours.nearby, "scratch", "create", "bench")
        ours.mount_options = ["--scratch", "bench"]
        peers: list[Side] = []
        if with_peers:
            peers.append(MooseFS(stack, bench.work / "scratch-moosefs", bench.network))
            peers.append(GlusterFS(stack, bench.work / "scratch-glusterfs", bench.network))
        scratch = Scratch(bench, ours, peers)
        yield from scratch.small_files()
        yield from scratch.appends()
        for is_shared in [False, True]:
            yield from scratch.checkpoints(is_shared)
        yield from scratch.memory(stack)
