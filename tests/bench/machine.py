"""This machine, as a benchmark uses it: programs, made-up files, caches, CPU time and memory."""

import io
import os
import random
import subprocess
import sys
import tarfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
DROP_CACHES = Path("/proc/sys/vm/drop_caches")
STEP_SECONDS = 1800
TICKS = os.sysconf("SC_CLK_TCK")

Words = list[object]


def run(*words: object) -> str:
    command = [str(word) for word in words]
    done = subprocess.run(command, capture_output=True, text=True, timeout=STEP_SECONDS)
    if done.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def succeeds(*words: object) -> bool:
    command = [str(word) for word in words]
    return subprocess.run(command, capture_output=True, timeout=STEP_SECONDS).returncode == 0


@contextmanager
def running(log: Path, *words: object) -> Iterator[int]:
    """Gives the id of a process, and ends it afterwards."""
    with log.open("a") as output:
        # In a session of its own, so that Ctrl-C leaves it to be ended in its turn.
        process = subprocess.Popen(
            [str(word) for word in words],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        yield process.pid
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(30)
        process.kill()
        process.wait()


def wait_for(what: str, condition: Callable[[], object], log: Path) -> None:
    deadline = time.monotonic() + 60
    while not condition():
        if time.monotonic() > deadline:
            sys.exit(f"gave up waiting for {what}:\n{log.read_text(errors='replace')[-2000:]}")
        time.sleep(0.02)


def timed(step: Callable[[], object]) -> float:
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def drop_caches() -> None:
    os.sync()
    DROP_CACHES.write_text("3")


@dataclass(frozen=True)
class Dataset:
    name: str
    files: int
    file_bytes: int
    files_per_folder: int = 1000

    @property
    def total_bytes(self) -> int:
        return self.files * self.file_bytes

    def make(self, root: Path) -> None:
        dice = random.Random(1)
        noise = memoryview(dice.randbytes(16 * MIB))
        for number in range(self.files):
            folder = root / f"class{number // self.files_per_folder:04}"
            if number % self.files_per_folder == 0:
                folder.mkdir(parents=True)
            with (folder / f"sample{number:08}.bin").open("wb") as file:
                for done in range(0, self.file_bytes, 8 * MIB):
                    start = dice.randrange(8 * MIB)
                    file.write(noise[start : start + min(8 * MIB, self.file_bytes - done)])


@dataclass(frozen=True)
class Photographs(Dataset):
    """JPEG files of 500 by 375 pixels, whose size is about that of ImageNet's."""

    def make(self, root: Path) -> None:
        from PIL import Image

        dice = random.Random(1)
        for number in range(self.files):
            folder = root / f"class{number // self.files_per_folder:04}"
            folder.mkdir(parents=True, exist_ok=True)
            grain = Image.frombytes("RGB", (200, 150), dice.randbytes(200 * 150 * 3))
            grain.resize((500, 375)).save(folder / f"sample{number:08}.jpg", quality=90)


@dataclass(frozen=True)
class Shards(Dataset):
    """Tar files of samples of 110 KiB."""

    def make(self, root: Path) -> None:
        dice = random.Random(1)
        noise = dice.randbytes(16 * MIB)
        root.mkdir(parents=True)
        for shard in range(self.files):
            with tarfile.open(root / f"{shard:04}.tar", "w", format=tarfile.GNU_FORMAT) as archive:
                for number in range(self.file_bytes // (110 * KIB)):
                    member = tarfile.TarInfo(f"{shard:04}{number:06}.bin")
                    member.size, start = 110 * KIB, dice.randrange(8 * MIB)
                    archive.addfile(member, io.BytesIO(noise[start : start + member.size]))


def machine_cpu_seconds() -> float:
    """All but idle, waiting and stolen time, so interrupts and kernel threads count too."""
    user, nice, system, _, _, hard, soft = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + hard + soft) / TICKS


def cpu_seconds(processes: Iterable[int]) -> float:
    rows = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in processes]
    return sum(int(row[11]) + int(row[12]) for row in rows) / TICKS


def thread_nanoseconds(process: int) -> dict[str, int]:
    tasks = Path(f"/proc/{process}/task").iterdir()
    return {task.name: int((task / "schedstat").read_text().split()[0]) for task in tasks}


def labelled(file: str, label: str) -> str:
    lines = Path(file).read_text().splitlines()
    return next((line.partition(":")[2].strip() for line in lines if line.startswith(label)), "")


def peak_bytes(processes: Iterable[int]) -> int:
    return sum(int(labelled(f"/proc/{pid}/status", "VmHWM").split()[0]) for pid in processes) * KIB


@contextmanager
def memory_limit(limit_bytes: int | None) -> Iterator[Words]:
    """Gives the words that run a program in one new cgroup, which has no swap."""
    if limit_bytes is None:
        yield []
        return
    top = Path("/sys/fs/cgroup")
    is_first_version = (top / "memory").is_dir()
    group = (top / "memory" if is_first_version else top) / f"stokefs-bench-{os.getpid()}"
    try:
        group.mkdir()
    except OSError as error:
        sys.exit(f"A memory limit needs a cgroup: {error}")
    try:
        limit, swap = ("limit_in_bytes", "swappiness") if is_first_version else ("max", "swap.max")
        (group / f"memory.{limit}").write_text(str(limit_bytes))
        with suppress(OSError):
            (group / f"memory.{swap}").write_text("0")
        yield ["sh", "-c", 'echo $$ >"$0" && exec "$@"', group / "cgroup.procs"]
    finally:
        members = group / "cgroup.procs"
        wait_for("the cgroup to empty", lambda: not members.read_text(), members)
        group.rmdir()


def read_ahead_kib(disk: Path) -> int | None:
    device = disk.stat().st_dev
    block = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}")
    settings = [folder / "queue/read_ahead_kb" for folder in [block, block / ".."]]
    return next((int(setting.read_text()) for setting in settings if setting.exists()), None)


def describe_machine(disk: Path) -> dict[str, Any]:
    return {
        "read_ahead_kib": read_ahead_kib(disk),
        "file_system": run("findmnt", "--noheadings", "-o", "FSTYPE", "--target", disk).split()[-1],
        "cores": len(os.sched_getaffinity(0)),
        "kernel": os.uname().release,
        "processor": labelled("/proc/cpuinfo", "model name"),
        "memory_gib": round(int(labelled("/proc/meminfo", "MemTotal").split()[0]) / MIB),
    }
