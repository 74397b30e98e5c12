"""The fault run's datasets: they are staged, staged again, read on two mounts, and removed."""

import glob
import json
import os
import random
import signal
import time
from array import array
from contextlib import ExitStack, suppress

from disks import BLOCK
from harness import KIB, MIB, comes_true, wait_until
from trees import noise

from faults.calls import read_uncached

NAMES = ["first", "second", "third"]
MOST_VERSIONS = 5


class Datasets:
    """A tree is each file's size and seed, by its path."""

    def __init__(self, run):
        self.run, self.site, self.commands = run, run.site, run.commands
        self.cache = self.site.root / "cache"
        caching = ["--cache-dir", self.cache, "--cache-size", "24M"]
        self.mounts = [
            self.site.mount("--timeout", 120),
            self.site.mount("--timeout", 120, *caching, at="cached"),
        ]
        self.sources = {name: {} for name in NAMES}
        self.kept = {}  # Each acknowledged version's tree, until its removal begins.
        self.shown = set()  # The versions that both mounts have shown, and so may never deny.

    def edit_source(self, dice, name):
        tree, root = self.sources[name], self.site.root / "sources" / name
        for path in dice.sample(sorted(tree), min(len(tree), 3)):
            del tree[path]
            (root / path).unlink()
        sizes = {
            f"{number % 3}/{number % 2}/{number}": dice.choice([9 * KIB, 9 * KIB, 600 * KIB])
            for number in dice.sample(range(30), 8 if tree else 30)
        }
        if dice.random() < 0.5:
            sizes["large"] = 10 * MIB
        for path, most in sizes.items():
            tree[path] = dice.randrange(1, most), dice.getrandbits(32)
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_bytes(noise(*tree[path]))
        return root

    def stage(self, dice, name):
        """Until it is acknowledged. An attempt that did publish makes the next one a no-op."""
        source = self.edit_source(dice, name)
        if dice.random() < 0.2:
            began, staging = time.monotonic(), self.site.start("stage", source, name)
            time.sleep(dice.uniform(0, 0.2))
            staging.kill()
            if staging.wait() == -signal.SIGKILL:
                self.run.counts["stages killed"] += 1
            else:
                self.commands.finish(staging, began)
        label = self.commands.repeat("stage", source, name)
        assert label not in self.kept, f"{label} was given to two trees"
        self.kept[label] = dict(self.sources[name])
        self.run.counts["stages" if label.endswith("@1") else "stages again"] += 1
        wait_until(lambda: self.commands.is_aborted or self.is_shown(label), 120)
        self.shown.add(label)

    def is_shown(self, label):
        return all((mount / label).exists() for mount in self.mounts)

    def remove(self, label):
        del self.kept[label]
        while self.commands.attempt("rm", label, "--force") is None and label in self.labels():
            pass
        self.run.counts["removals"] += 1

    def labels(self):
        listed = json.loads(self.commands.repeat("ls", "--json"))["datasets"]
        return {f"{each['name']}@{each['version']}" for each in listed}

    def stage_and_remove(self):
        dice = random.Random(f"{self.run.seed} stage")
        while not self.run.is_over.wait(dice.uniform(0, 0.5)):
            self.stage(dice, dice.choice(NAMES))
            if len(self.kept) > MOST_VERSIONS:
                self.remove(dice.choice(sorted(self.kept)))
            assert self.labels() == set(self.kept), "the versions are not those acknowledged"

    def check_file(self, mount, label, tree, path):
        is_right = read_uncached(mount / label / path) == noise(*tree[path])
        assert is_right, f"wrong bytes in {mount.name}/{label}/{path}"

    def read(self, mount):
        dice = random.Random(f"{self.run.seed} read {mount.name}")
        while not self.run.is_over.wait(0.03):
            versions = [each for each in self.kept.copy().items() if each[0] in self.shown]
            if not versions:
                continue
            label, tree = dice.choice(versions)
            try:
                self.check_file(mount, label, tree, dice.choice(sorted(tree)))
                self.run.counts["files read"] += 1
            except OSError:
                if label in self.kept:
                    raise

    def damage_cache(self, dice):
        """Some blocks of each blob. It has taken effect once the mount has mended one."""
        with ExitStack() as stack:
            sound = []
            # Path.glob() fails if a folder goes meanwhile.
            for path in glob.glob(f"{self.cache}/*/*/*"):
                with suppress(FileNotFoundError):
                    file = stack.enter_context(open(path, "r+b", buffering=0)).fileno()
                    sums = array("I", os.pread(file, BLOCK, 0))
                    present = [number for number, checksum in enumerate(sums) if checksum]
                    for number in dice.sample(present, min(8, len(present))):
                        offset = BLOCK * (number + 1)
                        byte = os.pread(file, 1, offset)
                        os.pwrite(file, bytes(each ^ 1 for each in byte), offset)
                        sound.append((file, offset, byte))
            return comes_true(lambda: any(os.pread(fd, 1, at) == was for fd, at, was in sound), 3)

    def check_the_end(self):
        assert self.labels() == set(self.kept)
        for label, tree in self.kept.items():
            for mount in self.mounts:
                files = [path for path in (mount / label).rglob("*") if path.is_file()]
                assert {str(path.relative_to(mount / label)) for path in files} == set(tree)
                for path in tree:
                    self.check_file(mount, label, tree, path)
            wait_until(lambda at=label: self.site.json("verify", at)["damaged_copies"] == 0, 120)

    def remove_all(self):
        for label in self.kept:
            self.site.run("rm", label, "--force")
