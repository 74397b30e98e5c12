"""The first change to a dataset's file, while another node moves it or the caller is killed."""

import fcntl
import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from harness import MIB, frozen, wait_until
from holders import obedient


def mount_two(cluster, source, files):
    for name, content in files.items():
        (source / name).write_bytes(content)
    cluster.stage(source)
    return [cluster.mount("--writable=v", at=f"node{n}") / "set" for n in range(2)]


@pytest.fixture
def nodes(cluster, source):
    tops = mount_two(cluster, source, {"large": b"." * MIB, "target": b"0"})
    assert [(top / "large").stat().st_size for top in tops] == [MIB, MIB]
    return tops


@contextmanager
def slow_copy(cluster, change, *arguments):
    """Only an empty copy can be finished meanwhile, since that needs no store."""
    with ThreadPoolExecutor() as pool, frozen(cluster.stores[0].process.pid):
        changing = pool.submit(change, *arguments)
        time.sleep(0.5)
        yield
    changing.result()


def test_a_write_reaches_another_node_s_copy_that_moves_while_its_own_is_made(cluster, nodes):
    one, other = nodes
    with (one / "large").open("r+b", 0) as file:
        with slow_copy(cluster, file.write, b"first"):
            os.truncate(other / "large", 0)
            (other / "large").rename(other / "moved")
        file.write(b" second")
    assert (other / "moved").read_bytes() == b"first second"


def test_so_does_a_change_by_name(cluster, nodes):
    one, other = nodes
    with slow_copy(cluster, os.chmod, one / "large", 0o600):
        os.truncate(other / "large", 0)
        (other / "large").rename(other / "moved")
    assert (other / "moved").stat().st_mode & 0o777 == 0o600


def test_a_rename_replaces_what_its_target_has_become_during_the_copy(cluster, nodes):
    one, other = nodes
    (other / "made").write_text("first")
    with slow_copy(cluster, os.rename, one / "large", one / "made"):
        (other / "made").unlink()
        (other / "made").write_text("second")
    assert (other / "made").read_bytes() == b"." * MIB


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_first_write_during_another_node_s_rename_stays_with_its_file(
    cluster, source, is_replaced
):
    names = [str(number) for number in range(150)]
    one, other = mount_two(cluster, source, dict.fromkeys(names, b"old"))
    with ThreadPoolExecutor() as pool:
        for name in names:
            old, new = other / name, other / f"{name}.new"
            new.write_bytes(b"new")
            with (one / name).open("r+b", 0) as file:
                renaming = pool.submit(os.rename, *((new, old) if is_replaced else (old, new)))
                time.sleep(int(name) / 10_000)
                file.write(b"#")
                renaming.result()
                assert os.pread(file.fileno(), 9, 0) == b"#ld"
            assert (old.read_bytes() == b"new") if is_replaced else (new.read_bytes() == b"#ld")


def start_change(site, top, change):
    script = f"import os, sys; os.chdir(sys.argv[1]); print(flush=True); {change}"
    process = site.spawn(sys.executable, "-c", script, top)
    process.stdout.readline()
    time.sleep(0.5)
    return process


@pytest.mark.parametrize(
    "change",
    [
        "os.write(os.open('large', os.O_WRONLY), b'killed')",
        "os.posix_fallocate(os.open('large', os.O_WRONLY), 0, 99)",
        "os.truncate('large', 2)",
        "os.rename('large', 'moved')",
        "os.link('large', 'linked')",
    ],
)
def test_a_killed_caller_s_change_does_not_land_on_a_later_job_s(cluster, nodes, change):
    one, other = nodes
    with frozen(cluster.stores[0].process.pid):
        killed = start_change(cluster, one, change)
        killed.kill()
        killed.wait(20)
        (other / "large").write_bytes(b"later")
    os.utime(one / "large")  # It waits for the copy that was begun there.
    assert sorted(os.listdir(other)) == ["large", "target"]
    assert (other / "large").read_bytes() == b"later"


def test_a_killed_truncation_leaves_the_file_whole(cluster, nodes):
    with frozen(cluster.stores[0].process.pid):
        killed = start_change(cluster, nodes[0], "os.truncate('large', 100_001)")
        killed.kill()
        killed.wait(20)
    with (nodes[0] / "large").open("ab") as file:
        file.write(b"later")
    assert (nodes[1] / "large").read_bytes() == b"." * MIB + b"later"


def test_so_does_one_by_a_process_that_has_lost_a_lock(cluster, nodes):
    loser = obedient(cluster, nodes[0])
    assert loser("lock = open('target', 'r+'); fcntl.flock(lock, fcntl.LOCK_EX)") == "ok"
    os.kill(cluster.worker(nodes[0].parent), signal.SIGKILL)
    with (nodes[1] / "target").open("r+") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
    assert loser("open('large', 'w')") == "EIO"
    assert (nodes[1] / "large").read_bytes() == b"." * MIB


def test_nodes_can_share_the_target_of_a_killed_rename(cluster, nodes):
    with frozen(cluster.stores[0].process.pid):
        killed = start_change(cluster, nodes[0], "os.rename('large', 'target')")
        killed.kill()
        killed.wait(20)
    os.utime(nodes[0] / "large")
    with (nodes[0] / "target").open("ab", 0) as one, (nodes[1] / "target").open("ab", 0) as other:
        one.write(b"1")
        other.write(b"2")
    assert (nodes[0] / "target").read_bytes() == b"012"


def test_a_killed_writer_does_not_wait_for_its_file_s_copy(site, source):
    site.start_cluster(store=["--max-bandwidth", "8M"])
    one, other = mount_two(site, source, {"large": os.urandom(48 * MIB)})
    killed = start_change(site, one, "os.write(os.open('large', os.O_WRONLY), b'killed')")
    killed.kill()
    killed.wait(60)
    volume = site.mount("--scratch", "v", at="volume")
    assert not list(volume.glob("*/large"))
    wait_until(lambda: list(volume.glob("*/large")), 60)
    assert (other / "large").read_bytes() == (source / "large").read_bytes()
