"""One fault run: a cluster, the work that is done on it, and the order of the faults."""

import os
import random
import shutil
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

from harness import is_gone, wait_until
from hosts import Router

from faults import servers
from faults.commands import Commands
from faults.datasets import Datasets
from faults.servers import Server
from faults.volume import Volume
from faults.window import Window

STORES = 4
MOST_TRIES = 12  # Of a fault that has yet to take effect.
OVERTIME_SECONDS = 300
WORK = ["stages", "stages again", "removals", "files read", "checks of the target", "write"]
WORK += ["fsync", "mkdir", "rename", "unlink", "rmdir", "shared write", "flock", "fcntl"]
ONE_SERVER = [
    servers.freeze,
    servers.lose_replies,
    servers.delay_replies,
    servers.cut_network,
    servers.fill_disk,
]


class Run:
    def __init__(self, site, seed, encrypts):
        self.site, self.seed = site, seed
        self.dice = random.Random(f"{seed} faults")
        self.counts, self.effects, self.worker_deaths = Counter(), Counter(), Counter()
        self.faults_done = 0
        self.damaged = set()
        self.meta_power_cut = Window()
        self.is_over = threading.Event()
        self.commands = Commands(site, self.counts)

        router = Router(site)
        options = ["--replicas", 2, "--repair-after", 0.2, "--lease", 20]
        self.metas = self.start_metadata(router, options + ([] if encrypts else ["--no-encrypt"]))
        self.meta = self.metas[0]
        # The others have a copy of the cluster file, which stays when the service's disk fails.
        site.env["STOKEFS_CLUSTER"] = str(shutil.copy(site.cluster_file, site.root))
        self.stores = [
            Server(site, router.add_host(), f"store{number}", "store", "--scrub-interval", 5)
            for number in range(STORES)
        ]
        site.meta, site.stores = self.meta.daemon, [store.daemon for store in self.stores]
        site.wait_for_stores()
        assert ("encrypt = true" in site.cluster_file.read_text()) == encrypts
        self.datasets, self.volume = Datasets(self), Volume(self)

    def start_metadata(self, router, options):
        meta = Server(self.site, router.add_host(), "meta", "meta", *options)
        meta.wait_until_ready()
        return [meta]

    def kill_worker(self, mount):
        worker = self.site.worker(mount)
        os.kill(worker, signal.SIGKILL)
        self.worker_deaths[mount] += 1
        wait_until(lambda: is_gone(worker))
        return self.site.worker(mount) != worker

    def kill_writer_s_worker(self):
        writer = self.dice.choice(self.volume.writers)
        with writer.worker_death.opened():
            return self.kill_worker(writer.mount)

    def faults(self):
        """By name. Each takes its length in seconds, and says whether it took effect."""
        dice, volume = self.dice, self.volume

        def stores(count):
            return dice.sample(self.stores, count)

        groups = {
            "meta": lambda: [self.meta],
            "a store": lambda: stores(1),
            "two stores": lambda: stores(2),
            "meta and a store": lambda: [self.meta, *stores(1)],
            "all servers": lambda: [self.meta, *self.stores],
        }
        faults = {
            "damage: a store": lambda _: servers.damage(*stores(1), dice, self.damaged),
            "damage: the disk cache": lambda _: self.datasets.damage_cache(dice),
            "retire: a store": lambda seconds: servers.retire_and_return(*stores(1), seconds),
            "kill: a reader's worker": lambda _: self.kill_worker(
                dice.choice(self.datasets.mounts)
            ),
            "kill: a writer's worker": lambda _: self.kill_writer_s_worker(),
            "kill: the drainer": lambda _: volume.kill_drainer(),
            "cut_power: the target": lambda _: volume.cut_target_s_power(),
            "fill_disk: the target": volume.fill_target,
        }
        for fault, names in {
            servers.kill: ["meta", "a store", "two stores", "meta and a store"],
            servers.cut_power: ["meta", "a store", "all servers"],
        }.items():
            for name in names:
                faults[f"{fault.__name__}: {name}"] = partial(self.on_group, fault, groups[name])
        for fault in ONE_SERVER:
            for name in ["meta", "a store"]:
                faults[f"{fault.__name__}: {name}"] = partial(self.on_group, fault, groups[name])
        return faults

    def on_group(self, fault, choose, seconds):
        victims = choose()
        with ExitStack() as windows:
            if self.meta in victims:
                windows.enter_context(self.commands.meta_outage.opened())
            if self.meta in victims and fault is servers.cut_power:
                windows.enter_context(self.meta_power_cut.opened())
            if self.meta in victims or len(victims) > 1:
                windows.enter_context(self.commands.pool_outage.opened())
            took_effect = fault(victims[0] if fault in ONE_SERVER else victims, seconds)
            self.site.wait_for_stores()
        return took_effect

    def cause(self, name, fault, tries):
        self.commands.let_slow_ones_finish()
        # Some last long enough for a store to be given up and its copies made again.
        seconds = self.dice.uniform(0.2, self.dice.choice([0.5, 1, 1, 5])) + tries / 2
        took_effect = fault(seconds)
        print(f"{time.strftime('%T')} {name}, {seconds:.1f} s{'' if took_effect else ', in vain'}")
        self.effects[name] += took_effect
        self.faults_done += 1
        for each in [*self.metas, *self.stores, self.volume]:
            each.check_alive()
        time.sleep(self.dice.uniform(0, 0.7))

    def cause_faults(self, seconds, workers):
        """All kinds in turn, until the time is up and each kind of work has been done. Then only
        those that have yet to take effect."""
        faults, end, misses = self.faults(), time.monotonic() + seconds, Counter()

        def goes_on():
            undone = [name for name in WORK if not self.counts[name]]
            assert not undone or time.monotonic() < end + OVERTIME_SECONDS, f"never done: {undone}"
            return time.monotonic() < end or undone

        while goes_on() or not all(self.effects[name] for name in faults):
            for name in self.dice.sample(sorted(faults), len(faults)):
                for worker in workers:
                    if worker.done():
                        raise worker.exception()
                if goes_on() or not self.effects[name]:
                    self.cause(name, faults[name], 0 if self.effects[name] else misses[name])
                    misses[name] += not self.effects[name]
                    assert misses[name] < MOST_TRIES, f"{name} never took effect"

    def work_under_faults(self, seconds):
        work = [self.datasets.stage_and_remove]
        work += [partial(self.datasets.read, mount) for mount in self.datasets.mounts]
        work += [partial(self.volume.write, writer) for writer in self.volume.writers]
        with ThreadPoolExecutor(len(work)) as pool:
            workers = [pool.submit(each) for each in work]
            try:
                self.cause_faults(seconds, workers)
            except BaseException:
                self.abort()
                raise
            finally:
                self.is_over.set()
        for worker in workers:
            worker.result()

    def mounts(self):
        return [*self.datasets.mounts, *(writer.mount for writer in self.volume.writers)]

    def abort(self):
        """Else the work would wait for a server that may never come back."""
        self.is_over.set()
        self.commands.abort()
        for mount in self.mounts():
            self.site.start("umount", "--force", mount).wait()

    def check_the_end(self):
        site = self.site
        site.wait_for_stores()
        self.datasets.check_the_end()
        self.volume.check_the_end()
        for mount in self.mounts():
            restarts = site.json("stats", mount)["worker_restarts"]
            assert restarts == self.worker_deaths[mount], f"{mount.name}'s worker has crashed"
        wait_until(lambda: site.copies() == {2} and not site.json("status")["ailing"], 120)
        site.run("scratch", "rm", "vol", "--force")
        self.datasets.remove_all()
        site.wait_until_empty()
        for server in [*self.stores, *self.metas]:
            server.stop()
