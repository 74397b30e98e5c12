"""Runs workloads cold on every side, in turns."""

import json
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from machine import (
    MIB,
    Dataset,
    Words,
    cpu_seconds,
    drop_caches,
    machine_cpu_seconds,
    memory_limit,
    peak_bytes,
    run,
    thread_nanoseconds,
    timed,
)
from network import Network
from python_reader import PATTERNS
from sides import Local, Side, StokeFS
from workloads import Workload

PEER_RUNS = 3  # They are slow.
LEAST_LIMIT_BYTES = 128 * MIB  # For shrunken datasets: the programs themselves need room.
LEAST_LOADER_LIMIT_BYTES = 768 * MIB
HERE = Path(__file__).parent

# As tests/system/recipes.py has them, so that the two share an installation.
RECIPE_PACKAGES = ["python", "datasets", "webdataset", "python-lmdb", "h5py", "pytorch-cpu"]


@dataclass
class Sample:
    seconds: float
    files: int
    bytes: int
    machine_cpu: float
    client_cpu: float = 0
    server_cpu: float = 0
    utilisation: float = 0
    client_peak_bytes: int = 0
    busiest_thread: float = 0  # Its share of the mount's CPU time.
    counters: dict[str, Any] = field(default_factory=dict)


Samples = dict[str, list[Sample]]  # By side.


def shrunk(workload: Workload, factor: int) -> Workload:
    """Fewer files or, where there are few, smaller ones. The targets do not apply."""
    if factor == 1:
        return workload
    data = workload.dataset
    if data.files > 100:
        data = replace(data, files=max(data.files // factor, 64))
    else:
        data = replace(data, file_bytes=max(data.file_bytes // factor, MIB))
    scaled = {
        name: max(value // factor, 10) if name in ("count", "compute_us") else value
        for name, value in workload.settings.items()
    }
    return replace(workload, dataset=data, settings=scaled, targets={})


@dataclass
class Runner:
    build: Path
    work: Path
    network: Network
    usual: StokeFS
    encrypted: StokeFS
    peers: list[Side]
    runs: int
    loaded: set[tuple[Side, str]] = field(default_factory=set)
    sums: dict[tuple[str, int], int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.stokefs = self.usual

    def source_of(self, dataset: Dataset, side: Side) -> Path:
        source = self.work / "source" / dataset.name
        if not source.exists():
            dataset.make(source)
        if (side, dataset.name) not in self.loaded:
            side.load(source)
            self.loaded.add((side, dataset.name))
        return source

    def measure(self, workload: Workload) -> Samples:
        self.stokefs = self.encrypted if workload.is_encrypted else self.usual
        peers = self.peers if workload.has_peers else []
        if workload.is_far:
            peers = [peer for peer in peers if peer.name != "squashfuse"]
        sides: list[Side] = [Local(), self.stokefs, *peers]
        for side in sides:
            self.source_of(workload.dataset, side)
        self.prepare_mount(workload)
        once = self.stage if workload.pattern == "stage" else self.read
        peer_turns = {turn * self.runs // PEER_RUNS for turn in range(PEER_RUNS)}
        samples: Samples = {side.name: [] for side in sides}
        # The disk's speed drifts, so the sides take turns, and turns at going first.
        for turn in range(self.runs):
            print(f"{workload.name}: run {turn + 1} of {self.runs}", file=sys.stderr)
            playing = sides if turn in peer_turns else sides[:2]
            for side in playing if turn % 2 == 0 else reversed(playing):
                samples[side.name].append(once(workload, side, turn + 1))
                if workload.plain and side is self.stokefs:
                    plain = self.read(replace(workload, settings=workload.plain), side, turn + 1)
                    samples.setdefault("plain", []).append(plain)
        for leftover in ["cache", "copies"]:
            shutil.rmtree(self.work / leftover, ignore_errors=True)
        for turn in range(self.runs if workload.pattern == "stage" else 0):
            self.stokefs.remove(f"{workload.dataset.name}-{turn + 1}")
        return samples

    def discard(self, dataset: Dataset) -> None:
        """Frees the disk. Many small files stay: ext4 is slow to reuse inodes just freed."""
        if dataset.file_bytes >= MIB:
            shutil.rmtree(self.work / "source" / dataset.name)
            for pool in {self.usual, self.encrypted}:
                if (pool, dataset.name) in self.loaded:
                    pool.remove(dataset.name)

    def prepare_mount(self, workload: Workload) -> None:
        options: Words = []
        self.stokefs.mount_options = options
        self.stokefs.intercepts = workload.intercepts
        if workload.mount_memory is not None:
            options += ["--memory", workload.mount_memory]
        if workload.cache_share is not None:
            size = round(workload.dataset.total_bytes * workload.cache_share)
            options += ["--cache-dir", self.work / "cache", "--cache-size", size]
            self.read(workload, self.stokefs, 0)

    def reader(self, launcher: Words, pattern: str, tree: Path, **settings: int) -> Any:
        words = [f"{name}={value}" for name, value in settings.items()]
        return json.loads(run(*launcher, *self.program_for(pattern), pattern, tree, *words))

    def program_for(self, pattern: str) -> Words:
        if pattern == "web_dataset":
            tool = run(HERE.parent / "install-tool", "--own", "datasets-cli", *RECIPE_PACKAGES)
            return [Path(tool.strip()).with_name("python"), HERE / "python_reader.py"]
        if pattern in PATTERNS:
            return [sys.executable, HERE / "python_reader.py"]
        return [self.build / "tests/reader"]

    def read(self, workload: Workload, side: Side, seed: int) -> Sample:
        source = self.source_of(workload.dataset, side)
        least = LEAST_LOADER_LIMIT_BYTES if workload.pattern in PATTERNS else LEAST_LIMIT_BYTES
        limit = workload.times_memory and max(
            workload.dataset.total_bytes // workload.times_memory, least
        )
        place = self.network.enter(far=workload.is_far)
        loops: Words = ["env", f"STOKEFS_LOOPS={workload.loops}"] if workload.loops else []
        with memory_limit(limit) as limited, side.view(source, [*limited, *place, *loops]) as view:

            def clocks() -> list[float]:
                return [machine_cpu_seconds(), cpu_seconds(view.clients), cpu_seconds(view.servers)]

            def threads() -> dict[str, int]:
                return thread_nanoseconds(view.clients[0]) if view.clients else {}

            launcher = [*limited, *(place if view.launcher else []), *view.launcher]
            pattern = "planned" if workload.has_plan and side is self.stokefs else workload.pattern
            drop_caches()
            for _ in range(1, workload.epoch):
                self.reader(launcher, pattern, view.tree, seed=0, **workload.settings)
            before, threads_before = clocks(), threads()
            got = self.reader(launcher, pattern, view.tree, seed=seed, **workload.settings)
            spent = [now - threads_before.get(name, 0) for name, now in threads().items()]
            machine, client, server = (
                now - then for now, then in zip(clocks(), before, strict=True)
            )
            if self.sums.setdefault((workload.name, seed), got["sum"]) != got["sum"]:
                sys.exit(f"{workload.name}: {side.name} and another side read different bytes")
            return Sample(
                *(got["seconds"], got["files"], got["bytes"], machine, client, server),
                utilisation=got["utilisation"],
                client_peak_bytes=peak_bytes(view.clients),
                busiest_thread=max(spent, default=0) / max(sum(spent), 1),
                counters=view.counters(),
            )

    def stage(self, workload: Workload, side: Side, turn: int) -> Sample:
        """Nothing is deleted between runs: ext4 is slow to reuse what was freed a moment ago."""
        data = workload.dataset
        source = self.source_of(data, side)
        name = f"{data.name}-{turn}"
        (self.work / "copies").mkdir(exist_ok=True)
        steps: dict[str, Callable[[], object]] = {
            "local": lambda: (run("cp", "-r", source, self.work / "copies" / name), run("sync")),
            "StokeFS": lambda: run(*self.stokefs.nearby, "stage", source, name),
        }
        drop_caches()
        self.reader([], "epoch", source)
        before = machine_cpu_seconds()
        seconds = timed(steps[side.name])
        return Sample(seconds, data.files, data.total_bytes, machine_cpu_seconds() - before)
