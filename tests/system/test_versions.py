"""Versions come and go under running mounts."""

import errno
import os
import pty
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import PROGRAM, wait_until
from trees import noise

# Far longer than it takes, and shorter than any of the slower ways for a mount to find out.
SOON = 3


def stage_text(cluster, source, text, name="set"):
    (source / "file").write_text(text)
    return cluster.run("stage", source, name)


def test_a_running_mount_sees_datasets_come_and_go(cluster, source):
    mount = cluster.mount()
    assert os.listdir(mount) == []
    assert not (mount / "set").exists()
    stage_text(cluster, source, "one")
    wait_until(lambda: os.listdir(mount) == ["set"], SOON)
    assert (mount / "set/file").read_text() == "one"
    cluster.run("rm", "set", "--force")
    wait_until(lambda: os.listdir(mount) == [] and not (mount / "set").exists(), SOON)
    assert not (mount / "set@1").exists()
    cluster.wait_until_empty()


def test_staging_again_makes_a_version_and_keeps_the_old_one(cluster, source):
    assert stage_text(cluster, source, "one").stdout == "set@1\n"
    mount = cluster.mount()
    with (mount / "set/file").open() as held:
        again = stage_text(cluster, source, "second")
        assert again.stdout == "set@2\n"
        assert "set@1 is in use" in again.stderr
        wait_until(lambda: (mount / "set/file").read_text() == "second", SOON)
        assert held.read() == "one"
    assert (mount / "set@1/file").read_text() == "one"
    assert os.listdir(mount) == ["set"]
    cluster.run("rm", "set@2", "--force")
    wait_until(lambda: (mount / "set/file").exists() and len((mount / "set/file").read_text()) == 3)


class Job:
    """A shell in a session of its own."""

    def __init__(self, site, **variables):
        # The kernel rounds a start down to a tick, which must not date it before the last stage.
        time.sleep(1 / os.sysconf("SC_CLK_TCK"))
        options = {"stdin": subprocess.PIPE, "start_new_session": True, "bufsize": 1}
        self.shell = site.spawn("sh", env=site.env | variables, **options)

    def run(self, line):
        self.shell.stdin.write(f"echo $({line})\n")
        return self.shell.stdout.readline().strip()


def test_a_job_keeps_its_version_and_newcomers_and_the_stager_get_the_new_one(cluster, source):
    stage_text(cluster, source, "one")
    mount = cluster.mount()
    read = f"cat {mount}/set/file"
    reading, also_reading, staging, idle = (Job(cluster) for _ in range(4))
    assert [job.run(read) for job in [reading, also_reading, staging]] == ["one"] * 3
    (source / "file").write_text("two")
    assert staging.run(f"{PROGRAM} stage {source} set") == "set@2"
    wait_until(lambda: staging.run(read) == "two", SOON)
    assert [job.run(read) for job in [idle, reading, Job(cluster)]] == ["two", "one", "two"]

    def all_reads(job):
        return job.run(f"for i in $(seq 200); do {read}; echo; done | sort -u")

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(all_reads, [reading, staging])) == ["one", "two"]
    os.kill(cluster.worker(mount), signal.SIGKILL)
    stage_text(cluster, source, "three")
    wait_until(lambda: Job(cluster).run(read) == "three", 30)
    assert [job.run(read) for job in [also_reading, staging]] == ["one", "two"]
    assert reading.run(f"{PROGRAM} stage {source} set") == "set@3"  # Nothing has changed.
    wait_until(lambda: reading.run(read) == "three", SOON)


def test_a_job_that_read_only_what_another_had_cached_keeps_its_version_too(cluster, source):
    stage_text(cluster, source, "one")
    file = cluster.mount() / "set/file"
    busy, quiet = Job(cluster), Job(cluster)
    assert quiet.run("echo ready") == "ready"
    busy.run(f"for i in $(seq 500); do read -r _ <{file}; done")
    assert quiet.run(f"cat {file}") == "one"
    stage_text(cluster, source, "two")
    wait_until(lambda: file.read_text() == "two", SOON)
    assert [job.run(f"cat {file}") for job in [quiet, busy, Job(cluster)]] == ["one", "one", "two"]


def test_a_slurm_job_has_one_version_on_all_its_nodes(cluster, source):
    stage_text(cluster, source, "one")
    first, second = (cluster.mount(at=name) / "set/file" for name in ["first", "second"])
    assert Job(cluster, SLURM_JOB_ID="7").run(f"cat {first}") == "one"
    stage_text(cluster, source, "two")
    wait_until(lambda: second.read_text() == "two", SOON)
    for number, text in {"7": "one", "8": "two"}.items():
        assert Job(cluster, SLURM_JOB_ID=number).run(f"cat {second}") == text
    assert Job(cluster, SLURM_JOB_ID="7").run(f"{PROGRAM} stage {source} set") == "set@2"
    stage_text(cluster, source, "three")
    third = cluster.mount(at="third") / "set/file"
    assert Job(cluster, SLURM_JOB_ID="7").run(f"cat {third}") == "two"


@pytest.mark.parametrize("first_use", ["read", "stage"])
def test_a_slurm_job_keeps_its_version_on_a_node_that_is_busy_with_the_newest(
    cluster, source, first_use
):
    stage_text(cluster, source, "one")
    first, second = (cluster.mount(at=name) / "set/file" for name in ["first", "second"])
    use = f"cat {first}" if first_use == "read" else f"{PROGRAM} stage {source} set"
    assert Job(cluster, SLURM_JOB_ID="7").run(use) in ["one", "set@1"]
    stage_text(cluster, source, "two")
    cluster.meta.kill()
    cluster.meta.start()
    wait_until(lambda: second.read_text() == "two", 30)
    arriving = Job(cluster, SLURM_JOB_ID="7")
    assert arriving.run("echo ready") == "ready"
    assert {second.read_text() for _ in range(500)} == {"two"}
    assert arriving.run(f"cat {second}") == "one"


def test_in_a_terminal_each_command_is_a_job(cluster, source):
    stage_text(cluster, source, "one")
    file = cluster.mount() / "set/file"
    ours, theirs = pty.openpty()
    by_itself = f"read -r text <{file}; echo $text"
    script = f"{by_itself}; (cat {file}; echo; read -r _; cat {file}); cat {file}; {by_itself}"
    words = ["setsid", "--ctty", "bash", "--norc", "-ic", script]
    shell = cluster.spawn(*words, stdin=theirs, stderr=theirs)
    assert [shell.stdout.readline() for _ in range(2)] == ["one\n"] * 2
    stage_text(cluster, source, "two")
    wait_until(lambda: file.read_text() == "two", SOON)
    os.write(ours, b"\n")
    assert cluster.finish(shell).stdout == "onetwotwo\n"
    os.close(ours)
    os.close(theirs)


def test_a_mount_of_chosen_datasets_holds_their_versions(cluster, source):
    for name, text in [("a", "a1"), ("a", "a2"), ("b", "b1"), ("c", "c1")]:
        stage_text(cluster, source, text, name)
    mount = cluster.mount("--dataset", "a@1", "--dataset", "b")
    wait_until(lambda: any(each["in_use"] for each in cluster.json("ls")["datasets"]))
    assert "in use" in cluster.fails("rm", "b")
    stage_text(cluster, source, "b2", "b")
    assert os.listdir(mount) == ["a", "b"]
    assert [(mount / name / "file").read_text() for name in "ab"] == ["a1", "b1"]
    assert not any((mount / name).exists() for name in ["a@2", "b@2", "c"])
    assert "no version 9" in cluster.fails("mount", cluster.root / "other", "--dataset", "a@9")


def test_another_source_under_a_name_needs_replace(cluster, source):
    stage_text(cluster, source, "one")
    (cluster.root / "alias").symlink_to(source)
    assert cluster.stage(f"{cluster.root}/alias/") == "set@1"
    assert "--replace" in cluster.fails("stage", source / "file", "set")
    assert cluster.stage(source / "file", "set", "--replace") == "set@2"


def test_rm_guards_several_versions_and_one_in_use(cluster, source):
    stage_text(cluster, source, "one")
    stage_text(cluster, source, "two")
    assert "--all-versions" in cluster.fails("rm", "set")
    assert "one version" in cluster.fails("rm", "set@1", "--all-versions")
    mount = cluster.mount()
    assert os.listdir(mount) == ["set"]
    assert not any(each["in_use"] for each in cluster.json("ls")["datasets"])
    (mount / "set/file").read_text()
    assert "--force" in cluster.fails("rm", "set", "--all-versions")
    assert cluster.labels() == ["set@1", "set@2"]
    cluster.run("umount", mount)
    assert cluster.json("rm", "set", "--all-versions") == {"removed": ["set@1", "set@2"]}
    assert stage_text(cluster, source, "three").stdout == "set@3\n"


def test_an_open_file_of_a_removed_version_is_stale(cluster, source):
    (source / "file").write_bytes(noise(100_000))
    cluster.stage(source)
    with (cluster.mount() / "set/file").open("rb", buffering=0) as file:
        cluster.run("rm", "set", "--force")
        cluster.wait_until_empty()
        with pytest.raises(OSError, match=os.strerror(errno.ESTALE)):
            file.read(10)


def test_other_versions_coming_and_going_leave_a_cached_one_cached(cluster, source):
    stage_text(cluster, source, "one")
    stage_text(cluster, source, "two")
    mount = cluster.mount()
    assert (mount / "set/file").read_text() == "two"
    cluster.run("rm", "set@1")
    cluster.stage(source, "other")
    wait_until(lambda: "other" in os.listdir(mount))
    time.sleep(0.1)
    assert (mount / "set/file").read_text() == "two"
    assert cluster.json("stats", mount)["bytes_fetched"] == 3


def test_a_held_version_is_still_guarded_just_after_a_restart(cluster, source):
    stage_text(cluster, source, "one")
    assert os.listdir(cluster.mount("--dataset", "set")) == ["set"]
    cluster.meta.kill()
    time.sleep(1)
    cluster.meta.start()
    assert "in use" in cluster.fails("rm", "set")
