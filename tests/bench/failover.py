"""What three metadata services on three members of etcd cost, and how long a failover takes."""

import json
import os
import shutil
import signal
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from statistics import median

from machine import KIB, MIB, Dataset, run, running, timed, wait_for
from network import SERVER
from pool import Bench, Figure, Pool
from scratch import create_files, in_parallel, write_part

MACHINES = range(3)
FIRST_PORT = 7700
MANY_WRITERS = 64
SHAPES = {
    "4 KiB files": Dataset("small", 40_000, 4 * KIB),
    "140 MiB files": Dataset("large", 8, 140 * MIB),
}
LEAST = {"Reading": 0.95, "Staging": 0.9, "Writing": 0.9, "Creating": 0.5}


def start_etcd(bench: Bench, stack: ExitStack) -> str:
    """Gives its URLs."""
    urls = [f"http://{SERVER}:{2379 + 10 * number}" for number in MACHINES]
    peers = [f"http://{SERVER}:{2380 + 10 * number}" for number in MACHINES]
    cluster = ",".join(f"etcd{number}={peers[number]}" for number in MACHINES)
    stack.callback(shutil.rmtree, bench.work / "etcd")
    for number, url, peer in zip(MACHINES, urls, peers, strict=True):
        words = ["etcd", "--name", f"etcd{number}", "--data-dir", bench.work / f"etcd/{number}"]
        words += ["--listen-client-urls", url, "--advertise-client-urls", url]
        words += ["--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer]
        words += ["--initial-cluster", cluster, "--pre-vote"]
        stack.enter_context(running(bench.work / "etcd.log", *bench.network.enter(), *words))
    return ",".join(urls)


def await_standbys(pool: Pool) -> None:
    def are_ready() -> bool:
        services = json.loads(run(*pool.program, "status", "--json"))["services"]
        return [each["trouble"] for each in services] == [None] * len(MACHINES)

    wait_for("the standbys", are_ready, pool.work / "meta1.log")


@contextmanager
def started(bench: Bench, fails_over: bool) -> Iterator[Pool]:
    with ExitStack() as stack:
        options = list(bench.network.meta_options)
        if fails_over:
            options += ["--etcd", start_etcd(bench, stack)]
        pool = Pool(stack, bench.build, bench.work, bench.network, [None], options, (), FIRST_PORT)
        if fails_over:
            for number in MACHINES[1:]:
                pool.start(f"meta{number}", FIRST_PORT + number, "meta", *options)
            await_standbys(pool)
        run(*pool.program, "scratch", "create", "bench")
        yield pool


def seconds_of_work(bench: Bench, pool: Pool) -> Iterator[tuple[str, float]]:
    reader = [bench.build / "tests/reader", "epoch"]
    for shape, data in SHAPES.items():
        source = bench.source(data)
        run(*reader, source)
        yield f"Staging {shape}", timed(partial(pool.stage, source))
        with pool.mounted() as point:
            yield f"Reading {shape}", json.loads(run(*reader, point / source.name))["seconds"]
    with pool.mounted("--scratch", "bench") as point:
        part_bytes = max(512 // bench.shrink, 1) * MIB
        yield "Writing a checkpoint", in_parallel(partial(write_part, point, part_bytes, False))
        (point / "small").mkdir()
        count = max(500 // bench.shrink, 1)
        yield "Creating 4 KiB files", in_parallel(partial(create_files, point / "small", count))
        (point / "many").mkdir()
        with ThreadPoolExecutor(MANY_WRITERS) as threads:
            create = partial(create_files, point / "many", max(count // 5, 1))
            took = timed(lambda: list(threads.map(create, range(MANY_WRITERS))))
        yield f"Creating 4 KiB files from {MANY_WRITERS} threads", took


def longest_pause(bench: Bench, number: signal.Signals) -> float:
    """Of one who writes and syncs. The first service leads, since it has begun the log."""
    with started(bench, True) as pool, pool.mounted("--scratch", "bench") as point:
        with (point / "log").open("wb", 0) as file:
            times = [time.perf_counter()]
            for turn in range(20):
                if turn == 10:
                    os.kill(pool.meta, number)
                file.write(bytes(MIB))
                os.fsync(file.fileno())
                times.append(time.perf_counter())
        os.kill(pool.meta, signal.SIGCONT)
    return max(later - earlier for earlier, later in zip(times, times[1:], strict=False))


def measure(bench: Bench) -> Iterator[Figure]:
    print("failover: its cost, and its pauses", file=sys.stderr)
    seconds = defaultdict(list)
    for _ in range(bench.runs):
        for fails_over in [False, True]:
            with started(bench, fails_over) as pool:
                for work, took in seconds_of_work(bench, pool):
                    seconds[work, fails_over].append(took)
    for work in dict.fromkeys(work for work, _ in seconds):
        ratio = median(seconds[work, False]) / median(seconds[work, True])
        yield Figure(f"{work}: against one service alone", ratio, LEAST[work.split()[0]])
    faults = {"killed": signal.SIGKILL, "frozen": signal.SIGSTOP, "ended": signal.SIGTERM}
    for name, number in faults.items():
        worst = max(longest_pause(bench, number) for _ in range(bench.runs))
        yield Figure(f"Longest pause of a writer, s: the leader is {name}", worst, most=5)
