"""What becomes of the holder of a lock when its mount is silent, or its worker dies."""

import fcntl
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import errno_of, wait_until
from holders import obedient, silent

CHANGES = [
    "os.write(data, b'late')",
    "open('new', 'w')",
    "open('other', 'a')",
    "os.truncate('other', 0)",
    "os.posix_fallocate(data, 0, 9)",
    "os.mkdir('folder')",
    "os.rename('other', 'renamed')",
    "os.link('other', 'linked')",
    "os.unlink('other')",
    "os.chmod('other', 0)",
]


@pytest.fixture
def pair(site):
    site.start_cluster(meta=["--mount-lease", 3])
    one, other = site.volume(), site.mount_volume()
    for name in ["lock", "other"]:
        (one / name).write_text(name)
    return one, other


@pytest.mark.parametrize("lock", ["flock", "lockf"])
def test_a_silent_mount_keeps_the_locks_that_nobody_has_asked_for(site, pair, lock):
    one, other = pair
    with (one / "lock").open("r+b", 0) as held, (other / "lock").open("r+b") as wanted:
        getattr(fcntl, lock)(held, fcntl.LOCK_EX)
        held.write(b"before ")
        with silent(site, one), (other / "other").open("r+b") as unrelated:
            getattr(fcntl, lock)(unrelated, fcntl.LOCK_EX)
        held.write(b"after")
        os.fsync(held.fileno())
        assert errno_of(getattr(fcntl, lock), wanted, fcntl.LOCK_EX | fcntl.LOCK_NB) == "EAGAIN"
    assert (other / "lock").read_text() == "before after"
    site.finish(site.spawn("flock", "--wait", 10, other / "lock", "true"))


@pytest.mark.parametrize("cause", ["silence", "death"])
@pytest.mark.parametrize("lock", ["flock", "lockf"])
def test_who_has_lost_a_lock_changes_nothing_until_it_lets_go(site, pair, lock, cause):
    one, other = pair
    holder, bystander = obedient(site, one), obedient(site, one)
    assert holder(f"held = open('lock', 'r+b', 0); fcntl.{lock}(held, fcntl.LOCK_EX)") == "ok"
    assert holder("data = os.open('data', os.O_CREAT | os.O_WRONLY)") == "ok"
    assert bystander("own = open('own', 'wb', 0); fcntl.flock(own, fcntl.LOCK_EX)") == "ok"
    if cause == "death":
        assert bystander("own.close()") == "ok"
        site.finish(site.spawn("flock", "--wait", 10, other / "own", "true"))
    with (other / "lock").open("r+b") as taken:
        if cause == "silence":
            with silent(site, one):
                getattr(fcntl, lock)(taken, fcntl.LOCK_EX)
            assert bystander("own.write(b'kept'); own.close()") == "ok"
        else:
            for _ in range(2):
                os.kill(site.worker(one), signal.SIGKILL)
                assert (one / "other").read_text() == "other"
            getattr(fcntl, lock)(taken, fcntl.LOCK_EX)
    assert [holder(change) for change in CHANGES] == ["EIO"] * len(CHANGES)
    assert holder("held.read()") == "EIO"
    assert holder("assert subprocess.run(['mkdir', 'by a child']).returncode == 1") == "ok"
    assert holder("assert open('other').read() == 'other'") == "ok"
    assert bystander("os.mkdir('by another')") == "ok"
    assert sorted(os.listdir(other)) == ["by another", "data", "lock", "other", "own"]
    assert (other / "data").read_text() == ""

    holder("held.close()" if lock == "lockf" else "fcntl.flock(held, fcntl.LOCK_UN)")
    assert [holder(change) for change in CHANGES[:2]] == ["EIO", "ok"]


@pytest.mark.parametrize("cause", ["silence", "death"])
@pytest.mark.parametrize("lock", ["flock", "lockf"])
def test_who_has_lost_a_lock_changes_nothing_beside_a_dataset(site, source, lock, cause):
    site.start_cluster(meta=["--mount-lease", 3])
    for name in ["lock", "other"]:
        (source / name).write_text(name)
    site.stage(source)
    one, other = (site.mount("--writable=v", at=name) for name in ["one", "two"])
    holder, bystander = obedient(site, one / "set"), obedient(site, one / "set")
    assert holder(f"held = open('lock', 'r+b', 0); fcntl.{lock}(held, fcntl.LOCK_EX)") == "ok"
    assert holder("data = os.open('data', os.O_CREAT | os.O_WRONLY)") == "ok"
    assert bystander("own = open('own', 'ab', 0); own.write(b'1')") == "ok"
    with (other / "set/lock").open("r+b") as taken:
        if cause == "silence":
            with silent(site, one):
                getattr(fcntl, lock)(taken, fcntl.LOCK_EX)
        else:
            os.kill(site.worker(one), signal.SIGKILL)
            getattr(fcntl, lock)(taken, fcntl.LOCK_EX)
    changes = [change.replace("'a')", "'ab', 0).write(b'late')") for change in CHANGES]
    assert [holder(change) for change in changes] == ["EIO"] * len(changes)
    assert holder("assert open('other').read() + open('own').read() == 'other1'") == "ok"
    assert bystander("own.write(b'2')") == "ok"
    found = {path.name: path.read_text() for path in (other / "set").iterdir()}
    assert found == {"data": "", "lock": "lock", "other": "other", "own": "12"}

    holder("held.close()" if lock == "lockf" else "fcntl.flock(held, fcntl.LOCK_UN)")
    assert holder("open('new', 'w')") == "ok"


def test_a_lock_that_was_not_taken_ends_as_usual_and_a_bystander_s_log_goes_on(site, pair):
    one, other = pair
    holder, bystander = obedient(site, one), obedient(site, one)
    assert holder("lock = open('lock', 'r+'); fcntl.lockf(lock, fcntl.LOCK_EX, 5, 1)") == "ok"
    assert holder("other = open('other'); fcntl.lockf(other, fcntl.LOCK_SH)") == "ok"
    assert bystander("log = open('log', 'wb', 0); subprocess.run('echo', stdout=log)") == "ok"
    with silent(site, one), (other / "lock").open("r+") as taken:
        fcntl.lockf(taken, fcntl.LOCK_EX)
    assert bystander("log.write(b'after'); log.close()") == "ok"
    assert (other / "log").read_text() == "\nafter"
    assert holder("fcntl.lockf(lock, fcntl.LOCK_UN, 5, 1)") == "EIO"
    assert holder("os.mkdir('folder'); other.close()") == "ok"
    with (other / "other").open("r+") as file:
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


@pytest.mark.parametrize("late", ["data.write(b'late')", "mapping[:4] = b'late'", "data.close()"])
def test_a_written_file_goes_with_a_lost_lock_though_its_own_was_not_taken(site, pair, late):
    one, other = pair
    holder = obedient(site, one)
    assert holder("lock = open('lock', 'r+'); fcntl.lockf(lock, fcntl.LOCK_EX)") == "ok"
    assert holder("data = open('other', 'r+b', 0); fcntl.lockf(data, fcntl.LOCK_EX)") == "ok"
    assert holder("mapping = mmap.mmap(data.fileno(), 0); mapping[0]") == "ok"
    with ThreadPoolExecutor(1) as pool, (other / "lock").open("r+") as taken:
        with silent(site, one):
            fcntl.lockf(taken, fcntl.LOCK_EX)
            done = pool.submit(holder, late)
            time.sleep(0.2)
        done.result()
        if "late" in late:
            assert holder("mapping.flush(); os.fsync(data.fileno())") == "EIO"
    with (other / "other").open("r+") as file:
        wait_until(lambda: not errno_of(fcntl.lockf, file, fcntl.LOCK_EX | fcntl.LOCK_NB))
        assert file.read() == "other"


def test_a_bystander_keeps_the_writes_of_a_thread_that_has_ended(site, pair):
    one, other = pair
    holder, bystander = obedient(site, one), obedient(site, one)
    assert holder("lock = open('lock', 'r+'); fcntl.lockf(lock, fcntl.LOCK_EX)") == "ok"
    assert bystander("def save(): global log; log = open('log', 'wb', 0); log.write(b'1')") == "ok"
    assert (
        bystander("thread = threading.Thread(target=save); thread.start(); thread.join()") == "ok"
    )
    with silent(site, one), (other / "lock").open("r+") as taken:
        fcntl.lockf(taken, fcntl.LOCK_EX)
    assert bystander("log.close()") == "ok"
    assert (other / "log").read_text() == "1"


@pytest.mark.parametrize("launcher", ['exec flock "$0" "$@"', 'exec 9>"$0"; flock 9; exec "$@"'])
def test_a_command_under_a_shell_s_lock_loses_what_it_had_yet_to_store(site, pair, launcher):
    one, other = pair
    guarded = obedient(site, one, "sh", "-c", launcher, one / "lock")
    assert guarded("data = open('data', 'wb', 0)") == "ok"
    with silent(site, one):
        site.finish(site.spawn("flock", other / "lock", "sh", "-c", f"echo kept >{other}/data"))
    guarded("data.write(b'late')")
    assert guarded("os.fsync(data.fileno())") == "EIO"
    assert guarded("os.mkdir('folder')") == "EIO"
    (one / "folder").mkdir()
    assert (other / "data").read_text() == "kept\n"
