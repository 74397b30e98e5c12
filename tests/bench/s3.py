"""Moving one large file to and from an S3 service whose connections are each slow."""

import filecmp
import os
import shutil
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median

from machine import GIB, MIB, Dataset, Words, run, running, timed, wait_for
from pool import Bench, Figure
from sides import StokeFS

CONNECTION_SPEED = 20 * MIB
PORT = 9000  # The benchmark's network is its own.
SETTINGS = [
    "AWS_EC2_METADATA_DISABLED=true",
    f"AWS_ENDPOINT_URL=http://127.0.0.1:{PORT}",
    "AWS_ACCESS_KEY_ID=bench",
    "AWS_SECRET_ACCESS_KEY=bench",
    "AWS_REGION=us-east-1",
]


def one_turn(bench: Bench, source: Path) -> dict[str, float]:
    work, [file] = bench.work / "s3", source.glob("*/*")
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, work)
        ours, log = StokeFS(stack, bench.build, work, bench.network), work / "s3.log"
        mock = [sys.executable, Path(__file__).with_name("slow_s3.py"), CONNECTION_SPEED, PORT]
        stack.enter_context(running(log, *bench.network.enter(), *mock))
        wait_for("the S3 mock", lambda: "ready" in log.read_text(), log)
        program: Words = [
            "env",
            "-i",
            f"PATH={os.environ['PATH']}",
            f"HOME={work}",
            *SETTINGS,
            *ours.nearby,
        ]
        target = ["--drain-to", "s3://bucket/run"]

        run(*program, "scratch", "create", "first", *target)
        ours.mount_options = ["--scratch", "first"]
        with ours.view(Path(), bench.network.enter()) as view:
            shutil.copy(file, view.tree / "model")
        steps: dict[str, Words] = {
            "Draining": ["drain", "first", "--wait"],
            "Restoring": ["scratch", "create", "second", *target, "--restore"],
            "Staging": ["stage", "s3://bucket/run/model", "set"],
        }
        seconds = {name: timed(partial(run, *program, *words)) for name, words in steps.items()}
        copies: list[tuple[Words, str]] = [(["--scratch", "second"], ""), ([], "set")]
        for ours.mount_options, folder in copies:
            with ours.view(Path(folder), bench.network.enter()) as view:
                if not filecmp.cmp(file, view.tree / "model", shallow=False):
                    sys.exit("the file came back from S3 with other bytes")
    return seconds


def measure(bench: Bench) -> Iterator[Figure]:
    print("s3: one large file", file=sys.stderr)
    dataset, seconds = Dataset("model", 1, max(GIB // bench.shrink, 2 * MIB)), defaultdict(list)
    dataset.make(source := bench.work / dataset.name)
    for _ in range(bench.runs):
        for name, time in one_turn(bench, source).items():
            seconds[name].append(time)
    shutil.rmtree(source)
    for name, times in seconds.items():
        speed = dataset.total_bytes / median(times) / CONNECTION_SPEED
        yield Figure(f"{name} one file: against one connection's speed", speed, least=6)
