"""Staging from a tar, against tar -x; and staging again."""

import json
import os
import random
import shutil
import sys
import tarfile
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median

from machine import KIB, Dataset, drop_caches, run, timed
from pool import Bench, Figure
from sides import StokeFS

TAR_FILES = 1_000_000
FILES_PER_FOLDER = 1000
RESTAGED_FILES = 100_000


def make_tar(path: Path, files: int, size: int, files_per_folder: int) -> None:
    """Folder by folder, and within each in no order, as tar -c gives on ext4."""
    dice = random.Random(1)
    with path.open("wb") as archive:
        for first in range(0, files, files_per_folder):
            numbers = list(range(first, min(first + files_per_folder, files)))
            dice.shuffle(numbers)
            for number in numbers:
                member = tarfile.TarInfo(f"{first:07}/{number:07}.jpg")
                member.size = size
                archive.write(member.tobuf(tarfile.GNU_FORMAT) + dice.randbytes(size))
        archive.write(bytes(tarfile.RECORDSIZE))


class Sources:
    def __init__(self, bench: Bench, cluster: StokeFS) -> None:
        self.bench, self.cluster = bench, cluster

    def stage(self, *words: object) -> float:
        return timed(lambda: run(*self.cluster.nearby, "stage", *words))

    def used_bytes(self) -> int:
        stores = json.loads(run(*self.cluster.nearby, "status", "--json"))["stores"]
        return sum(store["used_bytes"] for store in stores)

    def from_tar(self) -> Iterator[Figure]:
        files = TAR_FILES // self.bench.shrink
        archive, tree = self.bench.work / "small.tar", self.bench.work / "untarred"
        make_tar(archive, files, KIB, FILES_PER_FOLDER)
        unpacking, syncing, staging = [], [], []
        for turn in range(self.bench.runs):
            # Trees stay to the end: ext4 is slow to use inodes that were freed a moment ago.
            (tree / str(turn)).mkdir(parents=True)
            self.settle(archive)
            unpacking.append(timed(partial(run, "tar", "-xf", archive, "-C", tree / str(turn))))
            syncing.append(timed(os.sync))
            self.settle(archive)
            staging.append(self.stage("--unpack", archive, "tar"))
            self.cluster.remove("tar")
        shutil.rmtree(tree)
        archive.unlink()
        name = f"A tar of {files:,} files of 1 KiB"
        yield Figure(f"{name}: tar -x, s", median(unpacking))
        yield Figure(f"{name}: sync after that, s", median(syncing))
        yield Figure(f"{name}: stage --unpack, s", median(staging))
        yield Figure(f"{name}: against tar -x alone", median(unpacking) / median(staging), least=1)

    def settle(self, archive: Path) -> None:
        """Leaves nothing dirty, and the archive alone in memory."""
        drop_caches()
        run("dd", f"if={archive}", "of=/dev/null", "bs=4M")

    def epoch(self, source: Path) -> float:
        drop_caches()
        with self.cluster.view(source, self.bench.network.enter()) as view:
            return float(
                json.loads(run(self.bench.build / "tests/reader", "epoch", view.tree))["seconds"]
            )

    def again(self) -> Iterator[Figure]:
        dataset = Dataset("again", max(RESTAGED_FILES // self.bench.shrink, 100), 4 * KIB)
        source, archive = self.bench.work / dataset.name, self.bench.work / "flat.tar"
        dataset.make(source)
        os.sync()
        name = f"{dataset.files:,} files of 4 KiB"
        yield Figure(f"{name}: first stage, s", self.stage(source, source.name))
        used = self.used_bytes()
        yield Figure(f"{name}: nothing changed, s", self.stage(source, source.name))
        for path in sorted(source.glob("*/*"))[::100]:
            path.write_bytes(os.urandom(dataset.file_bytes))
        yield Figure(f"{name}: 1% changed, s", self.stage(source, source.name))
        yield Figure(
            f"{name}: 1% changed, more space, %", 100 * (self.used_bytes() / used - 1), most=3
        )

        make_tar(archive, dataset.files, dataset.file_bytes, dataset.files)
        self.stage("--unpack", archive, "flat")
        self.stage(source, "fresh")
        labels = {
            "fresh": "",
            source.name: "after that change",
            "flat": "from a shuffled, flat tar",
        }
        turns = [{each: self.epoch(Path(each)) for each in labels} for _ in range(self.bench.runs)]
        for label, words in list(labels.items())[1:]:
            ratio = median(turn["fresh"] for turn in turns) / median(turn[label] for turn in turns)
            yield Figure(f"{name}: cold epoch {words}, against one staged afresh", ratio)
        shutil.rmtree(source)
        archive.unlink()


def measure(bench: Bench) -> Iterator[Figure]:
    print("sources: a tar, and staging again", file=sys.stderr)
    with ExitStack() as stack:
        sources = Sources(bench, StokeFS(stack, bench.build, bench.work / "sources", bench.network))
        yield from sources.again()
        yield from sources.from_tar()
