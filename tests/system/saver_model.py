"""Random savers, a call at a time, and the states that a drain may deliver of them.

A state is each path's content as last closed or synced, or None for a folder. The calls are made
by a process that runs this file.
"""

import json
import os
import random
import sys


def content_of(size, seed):
    return random.Random(seed).randbytes(size)


def beneath(tree, top):
    return [path for path in tree if f"{path}/".startswith(f"{top}/")]


class Savers:
    """Its methods are generators of calls. A call counts once the next is asked for."""

    def __init__(self, dice, state):
        self.dice, self.state = dice, dict(state)
        self.states = [dict(state)]
        self.open = {}  # What each file that is open holds.

    def changed(self):
        self.states.append(dict(self.state))

    def begin(self, path, mode):
        yield "open", path, mode
        self.open[path] = self.state.get(path, b"") if mode == "ab" else b""

    def write(self, path):
        size = self.dice.choice([9, 5000, 5000, 70_000, 70_000, 1_200_000])
        seed = self.dice.random()
        yield "write", path, size, seed
        self.open[path] += content_of(size, seed)

    def end(self, call, path):
        yield call, path
        self.state[path] = self.open.pop(path) if call == "close" else self.open[path]
        self.changed()

    def save(self, path):
        yield from self.begin(path, self.dice.choice(["wb", "w+b"]))
        for _ in range(self.dice.randint(1, 2)):
            yield from self.write(path)
        yield from self.end("close", path)

    def fill(self, folder):
        if folder not in self.state:
            yield "mkdir", folder
            self.state[folder] = None
            self.changed()
        for number in range(self.dice.randint(1, 5)):
            yield from self.save(f"{folder}/shard{number}")
        yield from self.save(f"{folder}/DONE")

    def remove(self, top):
        for path in sorted(beneath(self.state, top), reverse=True):
            yield "rmdir" if self.state[path] is None else "unlink", path
            del self.state[path]
            self.changed()

    def rename(self, old, new):
        yield "rename", old, new
        for path in beneath(self.state, old):
            self.state[new + path[len(old) :]] = self.state.pop(path)
        self.changed()

    def rotating(self):
        steps = sorted(path for path in self.state if path.startswith("step") and "/" not in path)
        yield from self.fill(f"step{int(steps[-1][4:]) + 1 if steps else 0:04}")
        for old in steps[:-1]:
            yield from self.remove(old)

    def renaming_a_folder(self):
        yield from self.remove("tmp")
        yield from self.fill("tmp")
        if "last" in self.state and self.dice.random() < 0.5:
            yield from self.remove("previous")
            yield from self.rename("last", "previous")
        yield from self.remove("last")
        yield from self.rename("tmp", "last")

    def renaming_a_file(self):
        yield from self.save("best.tmp")
        yield from self.rename("best.tmp", "best")

    def overwriting(self):
        yield from self.fill("same")

    def holding_open(self):
        if "log" not in self.open:
            yield from self.begin("log", "ab")
        yield from self.write("log")
        yield from self.end("fsync", "log")

    def calls(self):
        kinds = [self.rotating, self.renaming_a_folder, self.renaming_a_file, self.overwriting]
        while True:
            yield from self.dice.choice([*kinds, self.holding_open])()

    def lose_job(self):
        """Its files are closed, in any order."""
        before = self.state
        self.states += [before | {path: content} for path, content in self.open.items()]
        self.state = before | self.open
        self.changed()

    def lose_mount(self):
        """A log keeps as much of its last line as had been stored."""
        if "log" in self.open:
            self.states.append(self.state | {"log": self.open["log"]})


def serve():
    files = {}
    for line in sys.stdin:
        call, path, *rest = json.loads(line)
        if call == "open":
            files[path] = open(path, *rest, buffering=0)  # noqa: SIM115
        elif call == "write":
            files[path].write(content_of(*rest))
        elif call == "fsync":
            os.fsync(files[path].fileno())
        elif call == "close":
            files.pop(path).close()
        else:
            getattr(os, call)(path, *rest)
        print(flush=True)


if __name__ == "__main__":
    serve()
