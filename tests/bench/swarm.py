"""Nodes that feed each other. Each has a mount, in a network namespace of its own."""

import itertools
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from machine import GIB, KIB, MIB, STEP_SECONDS, Dataset, Words, drop_caches, run
from pool import Bench, Figure, Pool

HERE = Path(__file__).parent
RATE = 100 * MIB
NODES = 8
WAYS = ["read", "safetensors"]
PYTORCH = ["python", "pytorch-cpu", "torchvision=*=cpu*", "safetensors"]
LAYER_BYTES = [8 * MIB] * 4 + [16 * KIB, 32 * MIB, 32 * MIB, 16 * KIB]
PHOTOS = Dataset("cached", 8000, 110 * KIB)
SHARDS = Dataset("shards", NODES, 140 * MIB)


def make_weights(path: Path, total_bytes: int) -> None:
    """In the format of safetensors, with the tensors of a transformer's layers."""
    tensors, end = {}, 0
    for number, wanted in enumerate(itertools.cycle(LAYER_BYTES)):
        if (size := min(wanted, total_bytes - end)) == 0:
            break
        tensors[f"t{number:05}"] = {
            "dtype": "U8",
            "shape": [size],
            "data_offsets": [end, end + size],
        }
        end += size
    header = json.dumps(tensors).encode()
    header += b" " * (-len(header) % 8)
    dice = random.Random(1)
    with path.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        for done in range(0, total_bytes, MIB):
            file.write(dice.randbytes(min(MIB, total_bytes - done)))


@dataclass
class Job:
    pool: Pool
    points: list[Path]

    def stats(self, key: str) -> list[int]:
        return [
            json.loads(run(*self.pool.program, "stats", each, "--json"))[key]
            for each in self.points
        ]

    def read(
        self, way: str, shares: Sequence[Sequence[str]], meanwhile: Callable[[], object] = int
    ) -> list[dict[str, Any]]:
        """A rank on each node reads that node's share. Gives what they print."""
        python = sys.executable
        if way == "safetensors":
            python = run(HERE.parent / "install-tool", "--own", *PYTORCH).strip()
        with ExitStack() as stack:
            ranks = []
            for point, share in zip(self.points, shares, strict=True):
                words = [python, str(HERE / "rank.py"), way, *share]
                ranks.append(
                    subprocess.Popen(
                        words, cwd=point, stdin=subprocess.PIPE, stdout=subprocess.PIPE
                    )
                )
                stack.callback(ranks[-1].kill)
            for rank in ranks:
                assert rank.stdout
                rank.stdout.readline()
            for rank in ranks:
                assert rank.stdin
                os.write(rank.stdin.fileno(), b"\n")
            meanwhile()
            printed = [rank.communicate(timeout=STEP_SECONDS)[0] for rank in ranks]
        return list(map(json.loads, printed))


@contextmanager
def mounted_nodes(
    bench: Bench,
    pool: Pool,
    nodes: int,
    options: Callable[[int], Words] = lambda _: [],
    key_file: Path | None = None,
) -> Iterator[Job]:
    job = Job(pool, [pool.work / f"node{number}" for number in range(nodes)])
    program = [bench.build / "stokefs", "--cluster", key_file or pool.cluster_file]
    with ExitStack() as stack:
        for number, point in enumerate(job.points):
            mount = ["mount", point, "--log", pool.work / "mount.log", *options(number)]
            run(*bench.network.node(number), *program, *mount)
            stack.callback(run, *program, "umount", "--force", point)
        yield job


class Swarm:
    def __init__(self, bench: Bench, pool: Pool) -> None:
        self.bench, self.pool = bench, pool
        self.key_file = pool.cluster_file
        self.nodes = max(NODES // bench.shrink, 3)
        self.weights = bench.work / "pool-source/model/weights"
        if not self.weights.exists():
            self.weights.parent.mkdir(parents=True)
            make_weights(self.weights, GIB // bench.shrink)
        pool.stage(self.weights.parent)

    def job(
        self, nodes: int, options: Callable[[int], Words] = lambda _: []
    ) -> AbstractContextManager[Job]:
        return mounted_nodes(self.bench, self.pool, nodes, options, self.key_file)

    def load(self, nodes: int, way: str, path: str, options: Words) -> tuple[float, float]:
        """Its seconds, and the copies that the store has sent."""
        with self.job(nodes, lambda _: options) as job:
            ranks = job.read(way, [[path]] * nodes)
            fetched = sum(job.stats("bytes_fetched"))
        if len({rank["sum"] for rank in ranks}) != 1:
            sys.exit("the nodes have read different bytes")
        return max(rank["seconds"] for rank in ranks), fetched / self.weights.stat().st_size

    def loads(
        self, what: str, path: str, options: Words, ways: Sequence[str] = WAYS
    ) -> Iterator[Figure]:
        for way in ways:
            name = f"{self.nodes} nodes load {what}, by {way}"
            print(f"swarm: {name}", file=sys.stderr)
            ratios, most_copies = [], 0.0
            for _ in range(self.bench.runs):
                alone, _ = self.load(1, way, path, options)
                together, copies = self.load(self.nodes, way, path, options)
                ratios.append(together / alone)
                most_copies = max(most_copies, copies)
            yield Figure(f"{name}: copies from the store", most_copies, most=1.3)
            yield Figure(f"{name}: time against one node", median(ratios), most=2)

    def checkpoint(self) -> Iterator[Figure]:
        run(*self.pool.program, "scratch", "create", "saved")
        with self.job(1, lambda _: ["--scratch", "saved"]) as job:
            shutil.copyfile(self.weights, job.points[0] / "last.ckpt")
        yield from self.loads("a checkpoint", "last.ckpt", ["--scratch", "saved"])

    def with_grant(self) -> Iterator[Figure]:
        """Its holders check the servers' signatures."""
        self.key_file = self.pool.work / "grant.toml"
        run(*self.pool.program, "grant", "--read", "model", "--output", self.key_file)
        yield from self.loads("one file with a grant", "model/weights", [])
        self.key_file = self.pool.cluster_file

    def epochs_with_caches(self, source: Path, seed: int) -> float:
        """The share of the second that does not come from the store."""
        names = [str(path.relative_to(source.parent)) for path in sorted(source.glob("*/*"))]
        total = sum(path.stat().st_size for path in source.glob("*/*"))
        caches = self.pool.work / "caches"
        size = max(2 * total // self.nodes, MIB)
        with self.job(
            self.nodes, lambda node: ["--cache-dir", caches / str(node), "--cache-size", size]
        ) as job:
            for epoch in range(2):
                drop_caches()
                before = sum(job.stats("bytes_fetched"))
                random.Random(2 * seed + epoch).shuffle(names)
                job.read("read", [names[rank :: self.nodes] for rank in range(self.nodes)])
            fetched = sum(job.stats("bytes_fetched")) - before
        shutil.rmtree(caches)
        return 1 - fetched / total

    def caches(self) -> Iterator[Figure]:
        source = self.bench.source(PHOTOS)
        self.pool.stage(source)
        share = min(self.epochs_with_caches(source, seed) for seed in range(self.bench.runs))
        name = f"{self.nodes} nodes whose caches together hold twice the dataset"
        yield Figure(f"{name}: share of the second epoch from caches", share, least=0.9)

    def load_with_fault(self, fault: signal.Signals) -> tuple[float, float]:
        """The longest pause of the other nodes, and the copies that they take from the store."""
        size = self.weights.stat().st_size
        victims: list[int] = []

        def strike() -> None:
            """At the node that forwards most. A stopped one goes on after the others are done."""
            time.sleep(size / RATE / 3)
            served = job.stats("peer_bytes_served")
            victims.append(served.index(max(served)))
            worker = job.stats("worker_pid")[victims[0]]
            os.kill(worker, fault)
            if fault == signal.SIGSTOP:
                time.sleep(size / RATE)
                os.kill(worker, signal.SIGCONT)

        with self.job(self.nodes) as job:
            ranks = job.read("read", [["model/weights"]] * self.nodes, strike)
            fetched = job.stats("bytes_fetched")
        if len({rank["sum"] for rank in ranks}) != 1:
            sys.exit("the nodes have read different bytes")
        del ranks[victims[0]], fetched[victims[0]]
        return max(rank["longest_pause"] for rank in ranks), sum(fetched) / size

    def faults(self) -> Iterator[Figure]:
        for word, fault in {"killed": signal.SIGKILL, "stopped": signal.SIGSTOP}.items():
            print(f"swarm: a peer is {word}", file=sys.stderr)
            pauses, copies = zip(
                *(self.load_with_fault(fault) for _ in range(self.bench.runs)), strict=True
            )
            yield Figure(f"A peer is {word}: the others' longest pause, s", max(pauses), most=2)
            yield Figure(f"A peer is {word}: the others' copies from the store", max(copies))

    def against_no_peers(self, name: str, shares: Sequence[Sequence[str]]) -> Figure:
        def seconds(choice: str) -> float:
            with self.job(len(shares), lambda _: ["--peers", choice]) as job:
                return float(max(rank["seconds"] for rank in job.read("read", shares)))

        seconds("off")  # Whichever came first would pay for the kernel's first use of the memory.
        ratios = [seconds("auto") / seconds("off") for _ in range(2 * self.bench.runs - 1)]
        return Figure(f"An idle store, {name}: time against --peers off", median(ratios), most=1.1)

    def idle_store(self) -> Iterator[Figure]:
        print("swarm: an idle store", file=sys.stderr)
        source = self.bench.source(SHARDS)
        self.pool.stage(source)
        shards = [[str(path.relative_to(source.parent))] for path in sorted(source.glob("*/*"))]
        yield self.against_no_peers("one node", [["model/weights"]])
        yield self.against_no_peers("2 nodes, one file", [["model/weights"]] * 2)
        yield self.against_no_peers(
            f"{self.nodes} nodes, one file", [["model/weights"]] * self.nodes
        )
        yield self.against_no_peers(f"{self.nodes} nodes, a file each", shards[: self.nodes])


def measure(bench: Bench) -> Iterator[Figure]:
    with bench.pool(RATE) as pool:
        swarm = Swarm(bench, pool)
        yield from swarm.loads("one file", "model/weights", [])
        yield from swarm.checkpoint()
        yield from swarm.with_grant()
        yield from swarm.caches()
        yield from swarm.faults()
    with bench.pool(None) as pool:
        swarm = Swarm(bench, pool)
        yield from swarm.idle_store()
        with bench.network.servers_link_held_to(RATE, swarm.nodes):
            yield from swarm.loads("one file over a slow link", "model/weights", [], ["read"])
