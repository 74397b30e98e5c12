"""What ten million files cost, beside one million. A tenth of each are in one directory."""

import json
import os
import random
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from machine import KIB, MIB, drop_caches, peak_bytes, run, timed
from network import Network
from sides import StokeFS, View

FILES = 10_000_000
FILES_PER_FOLDER = 1000
FILE_BYTES = 100
READS = 100_000
BELOW = {  # The targets.
    "mount and first read, s": 1,
    "first entries of the large directory, s": 1,
    "index beyond names, bytes a file": 64,
    "stage resident, MiB": 1024,
    "meta resident, MiB": 1024,
    "mount resident, MiB": 1024,
    "the same with --memory 256M": 256,
}


def name_of(number: int) -> str:
    return f"{number:08}.jpg"


def make_folder(folder: Path, count: int) -> None:
    """The files are holes, which take no page each."""
    folder.mkdir()
    parent = os.open(folder, os.O_RDONLY)
    for number in range(count):
        file = os.open(name_of(number), os.O_WRONLY | os.O_CREAT, 0o644, dir_fd=parent)
        os.ftruncate(file, FILE_BYTES)
        os.close(file)
    os.close(parent)


def stage(cluster: StokeFS, source: Path, files: int) -> dict[str, float]:
    """From a tmpfs, at about 1 KiB of memory a file: few disks have the inodes."""
    folders = {"large": files // 10}
    for first in range(files // 10, files, FILES_PER_FOLDER):
        folders[f"{first:08}"] = min(FILES_PER_FOLDER, files - first)
    source.mkdir()
    run("mount", "-t", "tmpfs", "-o", "nr_inodes=0", "tmpfs", source)
    try:
        with ProcessPoolExecutor() as pool:
            list(pool.map(make_folder, [source / name for name in folders], folders.values()))
        words = [str(word) for word in [*cluster.nearby, "stage", source, source.name]]
        with subprocess.Popen(words, stdout=subprocess.DEVNULL) as process:
            ending = []
            seconds = timed(lambda: ending.append(os.wait4(process.pid, 0)))
        [(_, status, usage)] = ending
        if status != 0:
            sys.exit("staging failed")
    finally:
        run("umount", source)
    return {
        "stage, s a million files": seconds / files * 1e6,
        "stage resident, MiB": usage.ru_maxrss * KIB / MIB,
    }


def first_entries(folder: Path) -> None:
    with os.scandir(folder) as entries:
        next(entries)


def read_by_name(view: View, files: int) -> int:
    """With no listing, all over the index. Gives the mount's peak memory."""
    dice = random.Random(1)
    folders = range(files // 10, files - FILES_PER_FOLDER + 1, FILES_PER_FOLDER)
    names = [
        f"{dice.choice(folders):08}/{name_of(dice.randrange(FILES_PER_FOLDER))}"
        for _ in range(min(files, READS) // 2)
    ]
    with ThreadPoolExecutor(64) as pool:
        list(pool.map(Path.read_bytes, [view.tree / name for name in names]))
    return peak_bytes(view.clients)


def measure_size(build: Path, work: Path, network: Network, files: int) -> dict[str, float]:
    print(f"scale: {files:,} files", file=sys.stderr)
    source = work / f"scale{files}"
    with ExitStack() as stack:
        cluster = StokeFS(stack, build, work / f"cluster{files}", network)
        figures = stage(cluster, source, files)
        drop_caches()
        start = time.perf_counter()
        with cluster.view(source, network.enter()) as view:
            (view.tree / "large" / name_of(files // 10 - 1)).read_bytes()
            figures["mount and first read, s"] = time.perf_counter() - start
        drop_caches()
        with cluster.view(source, network.enter()) as view:
            figures["first entries of the large directory, s"] = timed(
                lambda: first_entries(view.tree / "large")
            )
            reader = [build / "tests/reader", "epoch", view.tree]
            listed = json.loads(run(*reader, "count=1"))
            figures["list all, s a million files"] = listed["seconds"] / files * 1e6
            index_bytes = view.counters()["index_bytes_fetched"]
            figures["index beyond names, bytes a file"] = index_bytes / files - len(name_of(0))
            read = json.loads(run(*reader, f"count={READS}"))
            reading = read["seconds"] - read["listing_seconds"]
            figures["then shuffled reads, files/s"] = read["files"] / reading
            figures["meta resident, MiB"] = peak_bytes([cluster.meta]) / MIB
            figures["mount resident, MiB"] = peak_bytes(view.clients) / MIB
        cluster.mount_options = ["--memory", "256M"]
        with cluster.view(source, network.enter()) as view:
            figures["the same with --memory 256M"] = read_by_name(view, files) / MIB
    return figures


def measure(build: Path, work: Path, network: Network, shrink: int) -> dict[int, dict[str, float]]:
    most = max(FILES // shrink, 20_000)
    return {files: measure_size(build, work, network, files) for files in [most // 10, most]}
