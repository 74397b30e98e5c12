"""Several stores: how their speeds add up, how long a fault stops a reader, and many clients."""

import json
import os
import shutil
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from machine import KIB, MIB, Dataset, Words, cpu_seconds, drop_caches, peak_bytes, run, running
from network import SERVER, Network

UNIT = (
    40 * MIB
)  # A second, for the slowest store. The sums stay far below what two cores can carry.
DATASETS = {
    "one file of 1 GiB, 1 reader": (Dataset("one", 1, 1024 * MIB), 1),
    "140 MiB files, 4 readers": (Dataset("large", 8, 140 * MIB), 4),
    "110 KiB files, 4 readers": (Dataset("images", 10_000, 110 * KIB), 4),
    "3 MiB files, 4 readers": (Dataset("medium", 360, 3 * MIB), 4),
    "3 MiB files, 16 readers": (Dataset("medium", 360, 3 * MIB), 16),
}
CROWD = 1000


@dataclass
class Figure:
    name: str
    value: float
    least: float | None = None  # The targets.
    most: float | None = None


class Pool:
    """A metadata service, and a store for each rate, which `stack` ends. None is no limit."""

    def __init__(
        self,
        stack: ExitStack,
        build: Path,
        work: Path,
        network: Network,
        rates: list[int | None],
        meta_options: Sequence[str] = (),
        store_options: Sequence[object] = (),
        meta_port: int = 0,
    ) -> None:
        self.work = work / "pool"
        self.work.mkdir()
        stack.callback(shutil.rmtree, self.work)
        self.cluster_file = self.work / "meta/cluster.toml"
        self.program: Words = [*network.enter(), build / "stokefs", "--cluster", self.cluster_file]

        self.stack, self.store_options = stack, store_options
        self.meta = self.start("meta", meta_port, "meta", *(meta_options or network.meta_options))
        self.stores: list[int] = []
        self.add_stores(rates)

    def start(self, name: str, port: int, *words: object) -> int:
        place = ["--dir", self.work / name, "--listen", f"{SERVER}:{port}"]
        daemon = running(self.work / f"{name}.log", *self.program, *words, *place)
        return self.stack.enter_context(daemon)

    def add_stores(self, rates: Sequence[int | None]) -> None:
        for rate in rates:
            words = ["store", *self.store_options, *(["--max-bandwidth", rate] if rate else [])]
            self.stores.append(self.start(f"store{len(self.stores)}", 0, *words))
        run(*self.program, "status", "--wait-stores", len(self.stores))

    def stage(self, source: Path, replicas: int = 1) -> None:
        run(*self.program, "stage", source, source.name, "--replicas", replicas)

    def port_of_first_store(self) -> str:
        return (self.work / "store0/identity").read_text().partition("port ")[2].split()[0]

    @contextmanager
    def mounted(self, *options: object) -> Iterator[Path]:
        point = self.work / "mount"
        run(*self.program, "mount", point, "--log", self.work / "mount.log", *options)
        try:
            drop_caches()
            yield point
        finally:
            run(*self.program, "umount", "--force", point)


@dataclass
class Bench:
    build: Path
    work: Path
    network: Network
    runs: int
    shrink: int

    @contextmanager
    def pool(self, *rates: int | None) -> Iterator[Pool]:
        with ExitStack() as stack:
            yield Pool(stack, self.build, self.work, self.network, list(rates))

    def source(self, data: Dataset, divisor: int = 1) -> Path:
        divisor *= self.shrink
        if data.files > 100:
            data = replace(data, files=max(data.files // divisor, 8))
        else:
            data = replace(data, file_bytes=data.file_bytes // divisor)
        folder = self.work / "pool-source" / f"{data.name}{divisor}"
        if not folder.exists():
            data.make(folder)
        return folder

    def cold_rate(self, pool: Pool, source: Path, readers: int) -> float:
        def once(seed: int) -> float:
            with pool.mounted() as point:
                words = ["epoch", point / source.name, f"readers={readers}", f"seed={seed}"]
                got = json.loads(run(self.build / "tests/reader", *words))
            return float(got["bytes"] / got["seconds"])

        return median(once(seed + 1) for seed in range(self.runs))

    def rates(self, shares: list[int], divisor: int = 1, replicas: int = 1) -> dict[str, float]:
        print(f"pool: stores at {shares}, replicas {replicas}", file=sys.stderr)
        rates = {}
        with self.pool(*(share * UNIT for share in shares)) as pool:
            for source in dict.fromkeys(
                self.source(data, divisor) for data, _ in DATASETS.values()
            ):
                pool.stage(source, replicas)
            for name, (data, readers) in DATASETS.items():
                rates[name] = self.cold_rate(pool, self.source(data, divisor), readers)
        return rates

    def sums(self) -> Iterator[Figure]:
        for name, rate in self.rates([1, 2, 4]).items():
            yield Figure(f"Stores at 1:2:4, share of their sum: {name}", rate / 7 / UNIT, least=0.8)
        one, four = self.rates([2], divisor=4), self.rates([2] * 4)
        for name in DATASETS:
            yield Figure(f"4 equal stores against 1: {name}", four[name] / one[name], least=3.5)

    def longest_pause(self, fault: Callable[[Pool], Callable[[], object]]) -> float:
        """Of a reader of one large file, with 2 replicas. A fault gives what undoes it."""
        source = self.source(DATASETS["one file of 1 GiB, 1 reader"][0], 2)
        with self.pool(*[4 * UNIT] * 3) as pool:
            pool.stage(source, 2)
            with pool.mounted() as point, ExitStack() as stack:
                [path] = (point / source.name).glob("*/*")
                striking = threading.Thread(target=lambda: stack.callback(fault(pool)))
                times = [time.perf_counter()]
                with path.open("rb", buffering=0) as file:
                    while file.read(128 * KIB):
                        times.append(time.perf_counter())
                        if striking.ident is None and file.tell() > path.stat().st_size // 4:
                            striking.start()
                striking.join()
        return max(later - earlier for earlier, later in zip(times, times[1:], strict=False))

    def pauses(self) -> Iterator[Figure]:
        def send(pid: int, number: int) -> Callable[[], object]:
            os.kill(pid, number)
            return lambda: os.kill(pid, signal.SIGCONT)

        def partition(pool: Pool) -> Callable[[], object]:
            ip = [*self.network.enter(), "ip", "rule"]
            rule = ["priority", 1, "sport", pool.port_of_first_store(), "blackhole"]
            run(*ip, "add", "priority", 100, "lookup", "local")
            run(*ip, "delete", "lookup", "local")  # The older of the two, which came first.
            run(*ip, "add", *rule)
            return lambda: (
                run(*ip, "delete", *rule),
                run(*ip, "add", "priority", 0, "lookup", "local"),
                run(*ip, "delete", "priority", 100),
            )

        faults: dict[str, Callable[[Pool], Callable[[], object]]] = {
            "no fault": lambda _: lambda: None,
            "a store killed": lambda pool: send(pool.stores[0], signal.SIGKILL),
            "a store stopped": lambda pool: send(pool.stores[0], signal.SIGSTOP),
            "a store cut off": partition,
            "the metadata service killed": lambda pool: send(pool.meta, signal.SIGKILL),
        }
        for name, fault in faults.items():
            print(f"pool: {name}", file=sys.stderr)
            worst = max(self.longest_pause(fault) for _ in range(self.runs))
            yield Figure(f"Longest pause, s: {name}", worst, most=2)

    def crowd(self) -> Iterator[Figure]:
        source = self.source(Dataset("small", 20_000, 4 * KIB))
        clients, seconds = max(CROWD // self.shrink, 20), max(20 // self.shrink, 1)
        with self.pool(None) as pool:
            pool.stage(source)
            words = [*self.network.enter(), self.build / "tests/crowd", pool.cluster_file]
            few = json.loads(run(*words, source.name, 16, seconds))
            before = cpu_seconds([pool.meta])
            many = json.loads(run(*words, source.name, clients, seconds))
            name = f"{clients:,} clients"
            yield Figure(f"{name}: errors", many["errors"], most=0)
            yield Figure(f"{name}: s until all have read a file", many["starting_seconds"])
            yield Figure(f"{name}: reads of 4 KiB a second", many["reads"] / seconds)
            yield Figure(f"{name}: against 16 clients", many["reads"] / few["reads"])
            fairness = many["fewest_reads"] * clients / many["reads"]
            yield Figure(f"{name}: the slowest against the mean", fairness)
            yield Figure(f"{name}: 99th percentile of a read, ms", many["p99_seconds"] * 1000)
            yield Figure(f"{name}: CPU s of meta", cpu_seconds([pool.meta]) - before)
            yield Figure(f"{name}: meta resident, MiB", peak_bytes([pool.meta]) / MIB)
            yield Figure(f"{name}: store resident, MiB", peak_bytes(pool.stores) / MIB)

    def stalls(self) -> Iterator[Figure]:
        blobs = 250_000 // self.shrink
        with self.pool(None) as pool:
            words = [*self.network.enter(), self.build / "tests/stalls", pool.cluster_file]
            waits = json.loads(run(*words, blobs))
        for doing, seconds in waits.items():
            name = f"{doing.capitalize()} {blobs:,} blobs: another client's longest wait, ms"
            yield Figure(name, seconds * 1000, most=100)


def measure(bench: Bench, suites: list[str]) -> list[Figure]:
    parts = {"pool": bench.sums, "faults": bench.pauses, "crowd": bench.crowd}
    parts["stalls"] = bench.stalls
    return [figure for name, part in parts.items() if name in suites for figure in part()]
