"""The mounts of a job's nodes, and loads that they all make at once."""

import mmap
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor

from harness import MIB, wait_until


def by_read(path):
    with open(path, "rb", buffering=0) as file:
        return b"".join(iter(lambda: file.read(MIB), b""))


def by_mapping(path):
    """The kernel touches the pages: a fault in Python would hold up all its threads."""
    with (
        open(path, "rb") as file,
        mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapped,
        tempfile.TemporaryFile() as copy,
    ):
        copy.write(mapped)
        copy.seek(0)
        return copy.read()


def grant(site, name):
    """Gives the options of a mount that holds it."""
    site.run("grant", "--read", "set", "--label", name, "--output", site.root / name)
    return ["--cluster", site.root / name]


class Swarm:
    def __init__(self, site, mounts):
        self.site, self.mounts = site, mounts

    @classmethod
    def mounted(cls, site, count, *options, name="node"):
        return cls(site, [site.mount(*options, at=f"{name}{number}") for number in range(count)])

    def stats(self, key):
        return [self.site.json("stats", mount)[key] for mount in self.mounts]

    def total(self, key):
        return sum(self.stats(key))

    def meet(self, path):
        """Has each mount look at a dataset's file, and waits until they know of each other."""
        for mount in self.mounts:
            (mount / path).stat()
        wait_until(lambda: set(self.stats("peers")) == {len(self.mounts) - 1})
        return self

    def at_once(self, work):
        """Gives what work(mount) gives for each."""
        barrier = threading.Barrier(len(self.mounts), timeout=120)

        def after_barrier(mount):
            barrier.wait()
            return work(mount)

        with ThreadPoolExecutor(len(self.mounts)) as pool:
            return list(pool.map(after_barrier, self.mounts))

    def load(self, path, content, way=by_read):
        assert all(self.at_once(lambda mount: way(mount / path) == content))
