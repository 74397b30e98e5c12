"""A real Slurm of two nodes, private to one test. Each has its own name, network, processes and
disk, and they share the rest of the test's directory."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

from harness import BUILD, descendants, need, wait_until
from hosts import ROUTER, Router

USER, SLURM = 54321, 54320
FREEZERS = Path("/sys/fs/cgroup/freezer")

SETTINGS = """
ClusterName=test
SlurmctldHost=router
SlurmUser=slurm
AuthInfo=socket={root}/munge/socket
StateSaveLocation={root}/state
SlurmctldPidFile={root}/state/pid
SlurmdSpoolDir={root}/ssd/spool
SlurmdPidFile={root}/ssd/pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/{tracking}
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0,requeue_delay=1
BurstBufferType=burst_buffer/lua
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
ReturnToService=2
KillWait=40
NodeName=host[2-3] CPUs=2
PartitionName=low Nodes=ALL Default=YES PriorityTier=1
PartitionName=patient Nodes=ALL PriorityTier=1 GraceTime=30
PartitionName=high Nodes=ALL PriorityTier=2
"""

ENTER = """
for name in hosts passwd group shadow sudoers; do mount --bind {root}/etc/$name /etc/$name; done
mkdir -p {root}/nodes/$(hostname) && chmod 1777 {root}/nodes/$(hostname)
mount --bind {root}/nodes/$(hostname) {root}/ssd
mount -t tmpfs none {root}/dev && mknod -m 666 {root}/dev/fuse c 10 229
mount --bind {root}/dev/fuse /dev/fuse
if [ -d {freezer} ]; then
  mkdir -p {freezer}/$(hostname) {root}/dev/cgroup/freezer
  echo $$ >{freezer}/$(hostname)/cgroup.procs
  mount --bind {freezer}/$(hostname) {root}/dev/cgroup/freezer
  exec unshare --cgroup "$@"
fi
"$@"
"""


class Slurm:
    def __init__(self, site, tracking="linuxproc"):
        need(shutil.which("slurmctld"), "Slurm is not installed; use tests/run slurm")
        self.site, self.root = site, site.root
        self.ssd, self.home, self.prefix = (self.root / name for name in ["ssd", "home", "prefix"])
        self.tracking, self.freezer = tracking, FREEZERS / self.root.name
        if tracking == "cgroup":
            need(FREEZERS.is_dir(), "there is no freezer of cgroup version 1")
            self.freezer.mkdir()
            site.cleanups.append(self.remove_cgroups)
        self.router = Router(site)
        self.hosts = [self.router.add_host() for _ in range(2)]
        self.env = {
            "PATH": f"{self.prefix}/bin:/usr/sbin:/usr/bin:/sbin:/bin",
            "AWS_EC2_METADATA_DISABLED": "true",
            "SLURM_CONF": f"{self.root}/etc/slurm.conf",
            "STOKEFS_DIR": f"{self.ssd}/own",
        }
        self.install()
        self.daemons = {}
        munge = [
            f"--{name}={self.root}/munge/{name}" for name in ["socket", "pid-file", "seed-file"]
        ]
        self.start(
            "munged", self.router, "munged", "-F", "-f", f"--key-file={self.root}/etc/key", *munge
        )
        wait_until((self.root / "munge/socket").exists)
        self.start("slurmctld", self.router, "slurmctld", "-D")
        for node, host in zip(["host2", "host3"], self.hosts, strict=True):
            self.start(node, host, "slurmd", "-D")
        wait_until(lambda: self.ask("sinfo", "-h", "-p", "low", "-o", "%D %t") == "2 idle", 60)

    def install(self):
        site, etc = self.site, self.root / "etc"
        site.finish(site.spawn("cmake", "--install", BUILD, "--prefix", self.prefix))
        for name, owner in {
            "etc": 0,
            "munge": 0,
            "dev": 0,
            "ssd": 0,
            "grants": 0,
            "state": SLURM,
            "home": USER,
        }.items():
            (self.root / name).mkdir()
            os.chown(self.root / name, owner, owner)

        def shipped(name):
            text = (self.prefix / "share/stokefs/slurm" / name).read_text()
            text = text.replace("/etc/stokefs/grants", f"{self.root}/grants")
            text = text.replace("/var/lib/slurm/", f"{self.root}/state/")
            return text.replace("/usr/sbin/", f"{self.prefix}/sbin/")

        users = {"root": 0, "slurm": SLURM, "user": USER}.items()
        files = {
            "hosts": f"127.0.0.1 localhost\n{ROUTER} router\n10.99.0.2 host2\n10.99.0.3 host3\n",
            "passwd": "".join(
                f"{name}:x:{uid}:{uid}::{self.home}:/bin/sh\n" for name, uid in users
            ),
            "group": "".join(f"{name}:x:{uid}:\n" for name, uid in users),
            "shadow": "".join(f"{name}:*:20000::::::\n" for name, _ in users),
            "key": os.urandom(32).hex(),
            "slurm.conf": SETTINGS.format(root=self.root, tracking=self.tracking),
            "cgroup.conf": f"CgroupPlugin=cgroup/v1\nCgroupMountpoint={self.root}/dev/cgroup\n",
            "enter": ENTER.format(root=self.root, freezer=self.freezer),
            **{
                name: shipped(name) for name in ["sudoers", "burst_buffer.conf", "burst_buffer.lua"]
            },
        }
        for name, text in files.items():
            (etc / name).write_text(text)
        (etc / "key").chmod(0o600)
        (etc / "sudoers").chmod(0o440)

    def spawn(self, host, *words, **options):
        own = ["unshare", "--mount", "--pid", "--kill-child", "--mount-proc"]
        script = ["bash", "-e", self.root / "etc/enter"]
        return self.site.spawn(
            *host.launcher, *own, *script, *words, env=self.env, cwd=self.home, **options
        )

    def start(self, name, host, *words):
        with (self.root / f"{name}.log").open("w") as log:
            self.daemons[name] = self.spawn(host, *words, stdout=log, stderr=subprocess.STDOUT)

    def kill(self, name):
        daemon = self.daemons.pop(name)
        # slurmctld changes its user, and then no longer dies with its parent.
        for pid in descendants(daemon.pid)[:1]:
            os.kill(pid, signal.SIGKILL)
        daemon.kill()
        daemon.wait()

    def fail_node(self, node):
        """All of its processes end at once, and the controller learns of it."""
        self.kill(node)
        self.ask("scontrol", "update", f"NodeName={node}", "State=DOWN", "Reason=failed")

    def stop(self):
        for name in list(self.daemons):
            self.kill(name)

    def remove_cgroups(self):
        for folder, _, _ in os.walk(self.freezer, topdown=False):
            wait_until(lambda folder=folder: not Path(folder, "cgroup.procs").read_text())
            os.rmdir(folder)

    def run(self, *words, status=0):
        as_user = ["setpriv", f"--reuid={USER}", f"--regid={USER}", "--clear-groups"]
        return self.site.finish(self.spawn(self.router, *as_user, *words), status)

    def ask(self, *words):
        return self.site.finish(self.spawn(self.router, *words)).stdout.strip()

    def submit(self, script, *arguments, options=()):
        """`script` is a shipped example's name, or a text."""
        path = (
            self.prefix / "share/stokefs/slurm" / script
            if "\n" not in script
            else self.root / "job"
        )
        if "\n" in script:
            path.write_text("#!/bin/bash\n" + script)
        words = ["--parsable", "--open-mode=append", f"--output={self.home}/%j.out", *options]
        return self.run("sbatch", *words, path, *arguments).stdout.strip()

    def state(self, job):
        return self.ask("squeue", "-h", "--states=all", "-j", job, "-o", "%T")

    def output(self, job):
        path = self.home / f"{job}.out"
        return path.read_text() if path.exists() else ""

    def finish(self, job, state="COMPLETED"):
        wait_until(lambda: self.state(job) in ("COMPLETED", "FAILED", "CANCELLED"), 120)
        assert self.state(job) == state, self.output(job)
        return self.output(job)

    def leftovers(self):
        patterns = ["nodes/*/stokefs-*", "nodes/*/own/runs/*/"]
        return [path for each in patterns for path in self.root.glob(each) if path.is_dir()]
