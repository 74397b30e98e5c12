"""Batched reads through libstokefs, beside ext4 with 4 readers."""

import json
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import Any

from machine import KIB, Dataset, Words, drop_caches, machine_cpu_seconds, run
from pool import Bench, Figure
from scale import make_folder
from sides import StokeFS

SAMPLES = 400_000  # Well over what the library keeps in memory.
IMAGES = 1_000_000
IMAGES_PER_CLASS = 1000
ROOT = Path(__file__).resolve().parents[2]
CLIENT = Path(__file__).with_name("library_client.py")


class Library:
    def __init__(self, bench: Bench, cluster: StokeFS) -> None:
        self.bench, self.cluster = bench, cluster
        self.launcher: Words = [
            *bench.network.enter(),
            "env",
            f"STOKEFS_CLUSTER={cluster.work}/meta/cluster.toml",
            f"STOKEFS_LIBRARY={bench.build}",
            f"PYTHONPATH={ROOT}/client/python",
        ]

    def cold(self, words: Words) -> dict[str, Any]:
        drop_caches()
        before = machine_cpu_seconds()
        return {**json.loads(run(*self.launcher, *words)), "cpu": machine_cpu_seconds() - before}

    def in_turns(self, ways: dict[str, Words]) -> dict[str, list[dict[str, Any]]]:
        turns = [{way: self.cold(ways[way]) for way in ways} for _ in range(self.bench.runs)]
        return {way: [turn[way] for turn in turns] for way in ways}

    def batches(self) -> Iterator[Figure]:
        data = Dataset("samples", max(SAMPLES // self.bench.shrink, 1000), 4 * KIB)
        source = self.bench.work / data.name
        data.make(source)
        self.cluster.load(source)
        ways: dict[str, Words] = {"ext4": [self.bench.build / "tests/reader", "epoch", source]}
        for way in ["full", "pack"]:
            ways[way] = [self.bench.build / "tests/batches", data.name, way]
            ways[f"python {way}"] = [sys.executable, CLIENT, way, data.name]
        runs = self.in_turns(ways)
        shutil.rmtree(source)
        if len({each["sum"] for way in runs.values() for each in way if "sum" in each}) != 1:
            sys.exit("the library and ext4 gave different bytes")
        seconds = {way: median(each["seconds"] for each in runs[way]) for way in ways}
        cpu = {way: max(median(each["cpu"] for each in runs[way]), 0.01) for way in ways}
        yield Figure("ext4 with 4 readers, samples/s", data.files / seconds["ext4"])
        for way, name, least in [
            ("full", "Full shuffle", 2),
            ("pack", "Pack shuffle", 5),
        ]:
            fetched = max(each["fetched"] for each in runs[way]) / data.total_bytes
            most_cpu = 0.5 if way == "pack" else None
            yield Figure(f"{name}: C, samples/s", data.files / seconds[way])
            yield Figure(f"{name}: against ext4", seconds["ext4"] / seconds[way], least=least)
            yield Figure(f"{name}: CPU time against ext4", cpu[way] / cpu["ext4"], most=most_cpu)
            yield Figure(f"{name}: bytes fetched a byte", fetched)
            yield Figure(
                f"{name}: Python against C", seconds[way] / seconds[f"python {way}"], least=0.7
            )

    def start_up(self) -> Iterator[Figure]:
        source = self.bench.work / "classes"
        source.mkdir()
        classes = max(IMAGES // IMAGES_PER_CLASS // self.bench.shrink, 1)
        for number in range(classes):
            make_folder(source / f"class{number:04}", IMAGES_PER_CLASS)
        self.cluster.load(source)
        os.sync()
        runs = self.in_turns(
            {
                "torchvision on ext4": [sys.executable, CLIENT, "torchvision", source],
                "stokefs.torch": [sys.executable, CLIENT, "image_folder", source.name],
            }
        )
        shutil.rmtree(source)
        name = f"ImageFolder's start-up, {classes * IMAGES_PER_CLASS:,} files"
        seconds = {way: median(each["seconds"] for each in runs[way]) for way in runs}
        for way, time in seconds.items():
            yield Figure(f"{name}: {way}, s", time)
        theirs, ours = seconds.values()
        yield Figure(f"{name}: times faster", theirs / ours, least=10)


def measure(bench: Bench) -> Iterator[Figure]:
    print("library: batches, and ImageFolder", file=sys.stderr)
    with ExitStack() as stack:
        library = Library(bench, StokeFS(stack, bench.build, bench.work / "library", bench.network))
        yield from library.batches()
        yield from library.start_up()
