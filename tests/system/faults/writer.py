"""One node that writes to the fault run's volume, and a model of what it has been promised."""

import errno
import os
import random
import time
from contextlib import suppress

from harness import KIB, MIB, another_process

from faults import calls
from faults.window import Window

FOLDERS = ["a", "b", "c"]
FILES = ["0", "1", "2"]
LEDGERS = ["flock", "fcntl"]
STRIPE_BYTES = 70_001  # Each writer's part of the shared file, which begins within a page.


def without(tree, top):
    return {path: each for path, each in tree.items() if not f"{path}/".startswith(f"{top}/")}


def renamed(tree, old, new):
    moved = {new + path[len(old) :]: tree[path] for path in tree.keys() - without(tree, old).keys()}
    return without(tree, old) | moved


def differences(found, expected):
    paths = sorted(found.keys() | expected.keys())
    pairs = {path: (found.get(path, "missing"), expected.get(path, "missing")) for path in paths}
    return {path: f"{one}, not {other}" for path, (one, other) in pairs.items() if one != other}


class Writer:
    """It has a folder to itself, a stripe of one file, and a share in two ledgers."""

    def __init__(self, run, number):
        self.run, self.number, self.name = run, number, f"writer{number}"
        self.dice = random.Random(f"{run.seed} {self.name}")
        self.mount = run.site.mount_volume(at=self.name)
        self.home = self.mount / self.name
        self.home.mkdir()
        self.tree = {}
        self.stripe = bytes(STRIPE_BYTES)
        self.records = {name: [] for name in LEDGERS}
        self.worker_death = Window()
        self.log_opened = None
        self.process = another_process()
        run.site.cleanups.append(self.process.shutdown)

    def call(self, function, *arguments):
        return self.process.submit(function, *arguments).result()

    def succeeds(self, function, *arguments, since=None, creates=False):
        """The death of this mount's worker may fail any call. A power cut of the metadata service
        may take a file that has just been created, and has yet to be synced."""
        began = since or time.monotonic()
        try:
            self.call(function, *arguments)
        except OSError as error:
            excuses = {errno.EIO: self.worker_death.was_open_since(began)}
            excuses[errno.ESTALE] = creates and self.run.meta_power_cut.was_open_since(began)
            if not excuses.get(error.errno):
                raise
            self.run.counts["calls that a fault failed"] += 1
            return False
        return True

    def look(self, function, path):
        """Reads, again and again if a worker's death fails that."""
        while True:
            began = time.monotonic()
            try:
                return self.call(function, path)
            except OSError as error:
                if error.errno != errno.EIO or not self.run.volume.had_death_since(began):
                    raise

    def change(self, after, function, *arguments):
        """One that is all or nothing."""
        if not self.succeeds(function, *arguments):
            found = self.look(calls.read_tree, self.home)
            wrong = differences(calls.digests(found), calls.digests(self.tree))
            assert found in (self.tree, after), f"a failed {function.__name__} left {wrong}"
            after = found
        self.tree = after
        self.run.counts[function.__name__] += 1

    def settle_write(self, path, base, offset, piece):
        """After a write has failed. The file is then written again, as a job would."""
        found, old = self.look(calls.read_tree, self.home), self.tree
        is_allowed = found == old or (
            without(found, path) == without(old, path)
            and path in found
            and calls.is_partly_patched(found[path], base, offset, piece)
        )
        wrong = differences(calls.digests(found), calls.digests(old))
        assert is_allowed, f"a failed write of {path} left {wrong}"
        self.tree = found
        self.write(path, None)

    def piece(self):
        most = self.dice.choices([90, 9 * KIB, 200 * KIB, 6 * MIB], [3, 3, 5, 1])[0]
        return self.dice.randbytes(self.dice.randrange(most // 2, most))

    def write(self, path, offset):
        """With no offset, it replaces the content."""
        mode, base = ("wb", b"") if offset is None else ("r+b", self.tree[path])
        piece, offset, syncs = self.piece(), offset or 0, self.dice.random() < 0.5
        words = [self.home / path, mode, offset, piece, syncs]
        if self.succeeds(calls.write, *words, creates=path not in self.tree):
            self.tree[path] = calls.patched(base, offset, piece)
            self.run.counts["write"] += 1
        else:
            self.settle_write(path, base, offset, piece)

    def append_to_log(self):
        self.log_opened = self.log_opened or time.monotonic()
        base, piece = self.tree.get("log", b""), self.dice.randbytes(self.dice.choice([90, 40_000]))
        words = [calls.append_and_sync, self.home / "log", piece]
        if self.succeeds(*words, since=self.log_opened, creates="log" not in self.tree):
            self.tree["log"] = base + piece
            self.run.counts["fsync"] += 1
        else:
            with suppress(OSError):
                self.call(calls.close_logs)
            self.log_opened = None
            self.settle_write("log", base, len(base), piece)

    def close_log(self):
        opened, self.log_opened = self.log_opened, None
        if opened and not self.succeeds(calls.close_logs, since=opened):
            self.settle_write("log", self.tree["log"], 0, b"")

    def rename(self, old, new):
        if old in self.tree:
            self.change(renamed(self.tree, old, new), os.rename, self.home / old, self.home / new)

    def remove(self, top):
        for path in sorted(self.tree.keys() - without(self.tree, top).keys(), reverse=True):
            remover = os.rmdir if self.tree[path] is None else os.unlink
            while path in self.tree:
                self.change(without(self.tree, path), remover, self.home / path)

    def change_a_file(self):
        folder = self.dice.choice(["", *(f"{each}/" for each in FOLDERS if each in self.tree)])
        path, luck = folder + self.dice.choice(FILES), self.dice.random()
        if luck < 0.2:
            self.write(f"{path}.new", None)
            self.rename(f"{path}.new", path)
        elif luck < 0.4 or path not in self.tree:
            self.write(path, None)
        elif luck < 0.55:
            self.remove(path)
        else:
            self.write(path, self.dice.randrange(min(len(self.tree[path]), MIB) + 9 * KIB))

    def change_a_folder(self):
        """As savers do: it is filled under another name, and the old one goes."""
        folder = self.dice.choice(FOLDERS)
        if folder in self.tree and self.dice.random() < 0.3:
            self.remove(folder)
            return
        while "partial" not in self.tree:
            self.change(self.tree | {"partial": None}, os.mkdir, self.home / "partial")
        for name in self.dice.sample(FILES, 2):
            self.write(f"partial/{name}", None)
        self.remove(folder)
        self.rename("partial", folder)

    def read_stripe(self, mount):
        start = self.number * STRIPE_BYTES
        return self.look(calls.read_uncached, mount / "stripes")[start : start + STRIPE_BYTES]

    def write_stripe(self):
        offset = self.dice.choice([0, self.dice.randrange(STRIPE_BYTES)])
        piece = self.dice.randbytes(self.dice.choice([1, STRIPE_BYTES - offset]))
        words = [self.mount / "stripes", "r+b", self.number * STRIPE_BYTES + offset, piece, False]
        while not self.succeeds(calls.write, *words):
            is_allowed = calls.is_partly_patched(
                self.read_stripe(self.mount), self.stripe, offset, piece
            )
            assert is_allowed, "a failed write left wrong bytes in the shared file"
        self.stripe = calls.patched(self.stripe, offset, piece)
        self.run.counts["shared write"] += 1

    def read_records(self, mount, ledger):
        lines = self.look(calls.read_uncached, mount / ledger).splitlines(keepends=True)
        return [line for line in lines if line.startswith(self.name.encode())]

    def add_record(self, ledger=None):
        ledger = ledger or self.dice.choice(LEDGERS)
        records = self.records[ledger]
        record = f"{self.name} {len(records):07}\n".encode()  # 16 bytes, so within one page.
        seconds = self.dice.uniform(0, 0.1)
        if not self.succeeds(calls.add_under_lock, self.mount / ledger, record, seconds):
            found = self.read_records(self.mount, ledger)
            assert found in (records, [*records, record]), f"a failure has spoilt {ledger}"
            if found == records:
                return
        records.append(record)
        self.run.counts[ledger] += 1

    def check(self, top):
        """That a mount of the volume, or its target, has all that was acknowledged and no more."""
        wrong = differences(
            self.look(calls.read_digests, top / self.name), calls.digests(self.tree)
        )
        assert not wrong, f"{top.name}/{self.name} has {wrong}"

    def check_shared(self, top):
        is_right = self.read_stripe(top) == self.stripe
        assert is_right, f"{top.name}/stripes has lost a write of {self.name}"
        for ledger, records in self.records.items():
            assert self.read_records(top, ledger) == records, f"{top.name}/{ledger} is wrong"

    def take_step(self):
        steps = {
            self.change_a_file: 5,
            self.change_a_folder: 2,
            self.append_to_log: 3,
            self.close_log: 0.5,
            self.write_stripe: 1,
            self.add_record: 3,
        }
        self.dice.choices(list(steps), steps.values())[0]()
