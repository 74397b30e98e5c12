"""The fault run's part on a scratch volume: it writes on one mount, and reads on another."""

import random
from contextlib import suppress

from harness import KIB, MIB, another_process
from trees import contents_of

MOST_FILES = 12


def replace(path, content):
    path.with_suffix(".tmp").write_bytes(content)
    path.with_suffix(".tmp").rename(path)


def patch(path, offset, piece):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(piece)


class Writer:
    def __init__(self, run):
        self.run, self.site, self.target = run, run.site, run.site.root / "target"
        self.mount = self.site.volume("--drain-to", self.target, "--drain-deletes")
        self.other = self.site.mount_volume()
        self.drainer = self.site.start("drain", "vol", "--follow")
        self.kept = {}  # What has been acknowledged, by name.
        self.worker_deaths = 0
        self.process = another_process()
        self.site.cleanups.append(self.process.shutdown)

    def change(self, dice, name):
        content = self.kept.pop(name, None)
        path, piece = self.mount / name, dice.randbytes(dice.choice([90, 90 * KIB, 6 * MIB]))
        if content is None or dice.random() < 0.3:
            self.process.submit(replace, path, piece).result()
            self.kept[name] = piece
        elif dice.random() < 0.2:
            path.unlink()
        else:
            offset = dice.randrange(min(len(content), 4 * MIB) + 1)
            self.process.submit(patch, path, offset, piece).result()
            self.kept[name] = content[:offset] + piece + content[offset + len(piece) :]

    def work(self):
        dice = random.Random(f"{self.run.seed} write")
        while not self.run.is_over.wait(dice.uniform(0, 0.2)):
            deaths = self.worker_deaths
            try:
                self.change(dice, str(dice.randrange(MOST_FILES)))
                self.run.counts["writes acknowledged"] += 1
            except OSError:
                # The count is odd while a death is being brought about.
                if deaths == self.worker_deaths and deaths % 2 == 0:
                    raise
            with suppress(IndexError):
                name = dice.choice(sorted(self.kept))
                assert (self.other / name).read_bytes() == self.kept[name], f"{name} is wrong"

    def kill_worker(self, _node, _seconds):
        self.worker_deaths += 1
        self.run.kill_worker_of(self.mount)
        self.site.worker(self.mount)
        self.worker_deaths += 1

    def kill_drainer(self, _node, _seconds):
        self.drainer.kill()
        self.drainer.communicate()
        self.drainer = self.site.start("drain", "vol", "--follow")

    def check_the_end(self):
        self.site.run("drain", "vol", "--wait")
        for place in [self.mount, self.other, self.target]:
            found = contents_of(place)
            assert [name for name, content in self.kept.items() if found[name] != content] == []
