"""What a benchmark reads from: the local disk, and StokeFS."""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from machine import Words, run, running, wait_for
from network import SERVER, Network


@dataclass
class View:
    """A dataset that can be read now."""

    tree: Path
    clients: list[int] = field(default_factory=list)
    servers: list[int] = field(default_factory=list)
    counters: Callable[[], Any] = dict
    launcher: Words = field(default_factory=list)  # That its readers need.


class Side(Protocol):
    name: str

    def load(self, source: Path) -> None:
        """Makes a durable copy, under the source's own name."""

    def view(self, source: Path, launcher: Words) -> AbstractContextManager[View]:
        """Through a fresh mount, whose daemon is started by the launcher's words."""


@dataclass(frozen=True)
class Local:
    name = "local"

    def load(self, source: Path) -> None:
        os.sync()

    def view(self, source: Path, launcher: Words) -> AbstractContextManager[View]:
        return nullcontext(View(source))


class StokeFS:
    """A metadata service and one store, which `stack` ends."""

    name = "StokeFS"

    def __init__(
        self,
        stack: ExitStack,
        build: Path,
        work: Path,
        network: Network,
        store: Sequence[str] = (),
        always_encrypts: bool = False,
    ) -> None:
        """`store` has further options for that."""
        self.work = work
        self.program: Words = [build / "stokefs", "--cluster", work / "meta/cluster.toml"]
        self.nearby = [*network.enter(), *self.program]
        self.mount_options: Words = []
        self.intercepts = False
        meta = [] if always_encrypts else network.meta_options
        work.mkdir()
        self.meta, self.store = (
            stack.enter_context(
                running(
                    work / f"{role}.log",
                    *self.nearby,
                    *[role, "--dir", work / role, "--listen", f"{SERVER}:0"],
                    *(store if role == "store" else meta),
                )
            )
            for role in ["meta", "store"]
        )
        run(*self.nearby, "status", "--wait-stores", 1)

    def load(self, source: Path) -> None:
        run(*self.nearby, "stage", source, source.name)

    def blobs(self) -> int:
        return len(list(self.work.glob("store/blobs/*/*")))

    def remove(self, name: str) -> None:
        before = self.blobs()
        run(*self.nearby, "rm", name)
        wait_for("the store to delete", lambda: self.blobs() < before, self.work / "store.log")
        self.wait_for_deletions(0.2)

    def wait_for_deletions(self, quiet_seconds: float = 1.5) -> None:
        """They would disturb the next run."""
        before = sys.maxsize
        while before > (before := self.blobs()):
            time.sleep(quiet_seconds)

    @contextmanager
    def view(self, source: Path, launcher: Words) -> Iterator[View]:
        point = self.work / "mount"

        def counters() -> Any:
            return json.loads(run(*self.program, "stats", point, "--json"))

        with (
            self.running_job(source, launcher)
            if self.intercepts
            else self.mounted(launcher) as words
        ):
            stats = counters()
            clients = [stats["worker_pid"], stats["supervisor_pid"]]
            yield View(point / source.name, clients, [self.meta, self.store], counters, words)

    @contextmanager
    def mounted(self, launcher: Words) -> Iterator[Words]:
        point, log = self.work / "mount", self.work / "mount.log"
        run(*launcher, *self.program, "mount", point, "--log", log, *self.mount_options)
        try:
            yield []
        finally:
            run(*self.program, "umount", "--force", point)

    @contextmanager
    def running_job(self, source: Path, launcher: Words) -> Iterator[Words]:
        """Gives the words that run a reader as `run --intercept` runs its command."""
        told, log = self.work / "environment", self.work / "run.log"
        told.unlink(missing_ok=True)
        script = 'env -0 >"$0.new" && mv "$0.new" "$0" && exec sleep inf'
        job = ["run", "--intercept", "--dataset", source.name, "--mount", self.work / "mount"]
        with running(log, *launcher, *self.program, *job, "--", "sh", "-c", script, told):
            wait_for("the job", told.exists, log)
            yield ["env", *filter(None, told.read_text().split("\0"))]
