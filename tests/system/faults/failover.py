"""The fault run with three machines, each with a metadata service and a member of etcd.

Each fault hits the leader and lasts until another leads. No call and no command may fail.
"""

import itertools
import signal
import time
from contextlib import contextmanager

from etcd import Member, wait_for_roles
from harness import stopped, wait_until

from faults.run import WORK, Run
from faults.servers import Server

MACHINES = 3


class FailoverRun(Run):
    def __init__(self, site, seed, failovers):
        self.failovers, self.takeover_seconds = failovers, []
        super().__init__(site, seed, encrypts=True)

    def start_metadata(self, router, options):
        hosts = {f"etcd{number}": router.add_host() for number in range(MACHINES)}
        peers = {name: f"http://{host.address}:2380" for name, host in hosts.items()}
        members = [
            Member(self.site, name, f"http://{host.address}:2379", peers, launcher=host.launcher)
            for name, host in hosts.items()
        ]
        options += ["--etcd", ",".join(member.url for member in members)]
        options += ["--cluster", self.site.cluster_file]
        metas = []
        for name, host, member in zip(
            ["meta", "meta1", "meta2"], hosts.values(), members, strict=True
        ):
            metas.append(Server(self.site, host, name, "meta", *options))
            metas[-1].member = member
        self.site.run("status", "--wait-stores", 0)
        wait_for_roles(self.site, MACHINES)
        wait_until(
            lambda: all(meta.host.address in self.site.cluster_file.read_text() for meta in metas)
        )
        return metas

    @contextmanager
    def kill(self, meta):
        meta.kill()
        yield
        meta.start()

    @contextmanager
    def stop(self, meta):
        meta.stop()
        yield
        meta.start()

    @contextmanager
    def pause(self, meta):
        with stopped(meta.daemon):
            yield

    @contextmanager
    def cut_power(self, meta):
        meta.host.cut_off()
        meta.daemon.process.send_signal(signal.SIGSTOP)
        meta.disk.fail()
        meta.member.kill()
        meta.kill()
        meta.disk.remount()
        yield
        meta.host.reconnect()
        meta.member.start()
        meta.start()
        meta.wait_until_ready(may_need_recovery=True)

    @contextmanager
    def cut_off(self, meta):
        meta.host.cut_off()
        yield
        meta.host.reconnect()

    @contextmanager
    def cut_off_from_etcd(self, meta):
        """Clients and stores still reach it."""
        others = [each.host.address for each in self.metas if each is not meta]
        meta.host.shell(";".join(f"ip route add blackhole {each}" for each in others))
        yield
        meta.host.shell(";".join(f"ip route delete blackhole {each}" for each in others))

    def faults(self):
        kinds = [self.kill, self.stop, self.pause, self.cut_power, self.cut_off]
        return {each.__name__: each for each in [*kinds, self.cut_off_from_etcd]}

    def fail_over(self, name, fault):
        address = wait_for_roles(self.site, MACHINES)
        [leader] = [each for each in self.metas if address.startswith(f"{each.host.address}:")]
        others = [each for each in self.metas if each is not leader]
        for each in others:
            each.forget_news()
        began = time.monotonic()
        with fault(leader):
            wait_until(lambda: any("leading, in epoch" in each.news() for each in others), 60)
            self.takeover_seconds.append(time.monotonic() - began)
            print(f"{time.strftime('%T')} {name}: {self.takeover_seconds[-1]:.1f} s")
            time.sleep(self.dice.uniform(0, self.dice.choice([0.2, 2.5])))
        self.effects[name] += 1
        self.faults_done += 1
        for each in [*self.metas, *self.stores, self.volume]:
            each.check_alive()

    def cause_faults(self, _seconds, workers):
        faults = self.faults()
        rounds = (self.dice.sample(sorted(faults), len(faults)) for _ in itertools.count())
        for name in itertools.islice(itertools.chain.from_iterable(rounds), self.failovers):
            for worker in workers:
                if worker.done():
                    raise worker.exception()
            self.fail_over(name, faults[name])
        wait_for_roles(self.site, MACHINES)
        wait_until(
            lambda: all(self.counts[name] for name in WORK) or any(each.done() for each in workers),
            240,
        )
