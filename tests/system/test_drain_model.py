"""Whatever dies, a restore gives a state that the volume had since the last drain --wait."""

import hashlib
import json
import os
import random
import signal
import sys
import time

import pytest
import saver_model
from harness import is_gone, wait_until
from saver_model import Savers
from targets import killer
from trees import contents_of, noise, write_files

DEATHS = ["drainer", "job", "drainer", "mount", "drainer", "pool"]


def state_of(mount):
    paths = mount.rglob("*")
    return {
        str(each.relative_to(mount)): None if each.is_dir() else each.read_bytes() for each in paths
    }


def shown(state):
    return {
        path: content and hashlib.sha1(content).hexdigest()[:6]
        for path, content in sorted(state.items())
    }


class Life:
    """Of one job on one pool."""

    def __init__(self, pool, mount, target, dice):
        self.pool, self.mount, self.target, self.dice = pool, mount, target, dice
        self.savers = Savers(dice, state_of(mount))
        self.calls = self.savers.calls()
        self.next_call = next(self.calls)
        self.job = pool.spawn(sys.executable, saver_model.__file__, cwd=mount, stdin=-1)
        self.acknowledged = 0

    def save(self, most_calls):
        for _ in range(self.dice.randrange(1, most_calls)):
            print(json.dumps(self.next_call), file=self.job.stdin, flush=True)
            assert self.job.stdout.readline(), self.job.stderr.read()
            self.next_call = next(self.calls)

    def drain(self, is_killed):
        launcher = None
        if is_killed:
            call = self.dice.choice(self.target.CALLS)
            launcher = killer(self.pool, call, self.dice.randint(1, 25 if call == "sendto" else 6))
        newest = len(self.savers.states) - 1
        status = self.pool.start("drain", "vol", "--wait", launcher=launcher).wait(240)
        assert status in ([0, -signal.SIGKILL] if is_killed else [0])
        if status == 0:
            self.acknowledged = newest
        return status

    def kill_mount(self):
        worker = self.pool.worker(self.mount)
        os.kill(worker, signal.SIGKILL)
        wait_until(lambda: is_gone(worker))
        os.listdir(self.mount)
        self.job.kill()
        self.job.wait()

    def live_and_die(self, death):
        for _ in range(self.dice.randint(0, 2)):
            self.save(60)
            self.drain(is_killed=False)
        self.save(90)
        if death == "pool":
            hurrying = self.pool.start("drain", "vol", "--wait")
            self.save(20)
            time.sleep(self.dice.uniform(0, 0.2))
            for process in [self.pool.meta.process, self.pool.stores[0].process, hurrying]:
                process.kill()
                process.wait()
            return
        if death == "job":
            self.job.kill()
            self.job.wait()
            self.savers.lose_job()
        if death == "mount":
            self.kill_mount()
        self.drain(is_killed=death == "drainer" or self.dice.random() < 0.5)
        if death == "mount":
            self.savers.lose_mount()


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["--drain-deletes"]], ids=["keeping", "deleting"])
def test_random_savers_and_deaths(cluster, any_target, options, pytestconfig):
    seed = pytestconfig.getoption("--seed") or random.randrange(1 << 32)
    print(f"To repeat this run: tests/run tests/system/test_drain_model.py --seed {seed}")
    dice, pool = random.Random(seed), cluster.another_pool()
    mount = any_target.volume(pool, *options)
    end, deaths = time.monotonic() + pytestconfig.getoption("--seconds"), 0
    while deaths < 2 * len(DEATHS) or time.monotonic() < end:
        life = Life(pool, mount, any_target, dice)
        life.live_and_die(DEATHS[deaths % len(DEATHS)])
        pool.run("umount", "--force", mount)
        pool.close()
        pool = cluster.another_pool()
        mount = any_target.volume(pool, "--restore", *options)
        restored, allowed = state_of(mount), life.savers.states[life.acknowledged :]
        is_allowed = restored in allowed
        assert is_allowed, f"death {deaths} left {shown(restored)}, after {shown(allowed[0])}"
        deaths += 1


@pytest.mark.slow
def test_shards_that_are_overwritten_come_back_all_old_or_all_new(cluster, any_target):
    """The drainer is killed ever later, and the next one must finish or redo its work."""

    def checkpoint(step):
        return {f"last/{name}": noise(900, step) for name in [*range(32), "marker"]}

    write_files(any_target.volume(cluster), checkpoint(0))
    cluster.run("drain", "vol")
    steps, call = [0], any_target.CALLS[0]
    for count in [1, 2, 3, 6, 20, 34, 35, 36, 37, 45, 60]:
        pool = cluster.another_pool()
        mount = any_target.volume(pool, "--restore")
        found = contents_of(mount)
        [step] = [each for each in steps if found == checkpoint(each)]
        steps = [step, count]
        write_files(mount, checkpoint(count))
        status = pool.start("drain", "vol", launcher=killer(pool, call, count)).wait(240)
        if count in (2, 20):
            assert status == -signal.SIGKILL
            pool.run("drain", "vol")
            assert any_target.contents() == checkpoint(count)
        if count in (2, 20) or status == 0:
            steps = [count]
        pool.close()
