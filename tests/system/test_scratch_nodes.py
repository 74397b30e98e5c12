"""What mounts of one volume see of each other, and what becomes of one that dies."""

import fcntl
import os
import signal
import stat
import struct
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from disks import Disk
from harness import KIB, MIB, Daemon, another_process, errno_of, frozen, wait_until
from relay import Relay
from trees import noise

AT_ONCE = fcntl.LOCK_EX | fcntl.LOCK_NB
both_kinds_of_lock = pytest.mark.parametrize("lock", [fcntl.flock, fcntl.lockf])


def lock_description(file, _operation):
    fcntl.fcntl(file, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, 0, 0, 0))


def test_what_is_closed_or_synced_shows_elsewhere_at_once(mounts):
    one, other = mounts
    for turn in range(60):
        name, content = f"file{turn % 7}", noise(5000 if turn % 2 else 200 * KIB, turn)
        assert (other / name).exists() == (turn >= 7)
        with (one / name).open("r+b" if turn >= 7 else "wb", buffering=0) as file:
            file.write(content)
            file.truncate()
            os.utime(file.fileno(), (1, 1))
            if turn % 3:
                os.fsync(file.fileno())
            else:
                file.close()
            assert name in os.listdir(other)
            assert (other / name).stat().st_size == len(content)
            assert (other / name).read_bytes() == content


def test_a_file_s_creator_sees_the_first_change_from_elsewhere(mounts):
    one, other = mounts
    with (one / "file").open("wb") as file:
        (other / "file").chmod(0o612)
        assert os.fstat(file.fileno()).st_mode & 0o777 == 0o612


def test_opening_a_new_file_needs_no_call_after_the_one_that_makes_it(site):
    relay, may_go_on, sightings = Relay(site), threading.Event(), []
    mount = site.start_cluster(meta=relay.options()).volume()
    mode = stat.S_IFREG | 0o610

    def hold_all_after_the_reply(data):
        if len(sightings) == 2:
            may_go_on.wait()
        elif struct.pack("<I", mode) in data:
            sightings.append(data)
        return data

    relay.look = hold_all_after_the_reply
    with ThreadPoolExecutor() as pool:
        try:
            opened = pool.submit(os.open, mount / "file", os.O_CREAT | os.O_WRONLY, mode).result(20)
        finally:
            may_go_on.set()
    os.close(opened)
    assert len(sightings) == 2


def state_of(folder):
    """With no listing, which would always ask the metadata service."""
    paths = [folder, folder / "file", folder / "inner", folder.with_suffix(".moved")]
    found = [path.stat() if path.exists() else None for path in paths]
    return [each and (each.st_mode, each.st_nlink, each.st_ctime_ns) for each in found]


@pytest.mark.parametrize("changer", [0, 1], ids=["by the same node", "by another node"])
def test_a_change_to_a_folder_that_has_just_been_looked_at_shows_at_once(mounts, changer):
    changes = [
        lambda folder: (folder / "file").touch(),
        lambda folder: (folder / "inner").mkdir(),
        lambda folder: os.link(folder.parent / "seed", folder / "file"),
        lambda folder: (folder.parent / "seed").rename(folder / "file"),
        lambda folder: folder.chmod(0o700),
        lambda folder: os.setxattr(folder, "user.note", b"1"),
        lambda folder: folder.rename(folder.with_suffix(".moved")),
        lambda folder: folder.rmdir(),
    ]
    for turn, change in enumerate(changes * 5):
        # A folder that nodes have competed for is not cached, so each turn has its own.
        folders = [mount / str(turn) / "folder" for mount in mounts]
        folders[0].mkdir(parents=True)
        (folders[0].parent / "seed").touch()
        before = state_of(folders[0])
        change(folders[changer])
        assert before != state_of(folders[0]) == state_of(folders[1])


@pytest.mark.parametrize("how", ["closed", "synced", "its folder synced", "exclusive", "left open"])
def test_a_new_file_that_was_never_written_survives_a_power_cut(site, how):
    disk = Disk(site, "meta")
    mount = site.start_cluster().volume()
    script = {
        "closed": "os.close(os.open('file', os.O_CREAT))",
        "synced": "os.fsync(os.open('file', os.O_CREAT))",
        "its folder synced": "os.open('file', os.O_CREAT); os.fsync(os.open('.', 0))",
        "exclusive": "os.open('file', os.O_CREAT | os.O_EXCL)",
        "left open": "os.open('file', os.O_CREAT); time.sleep(2)",
    }[how]
    script = f"import os, time; {script}; print(flush=1); input()"
    writer = site.spawn(sys.executable, "-c", script, cwd=mount, stdin=-1)
    writer.stdout.readline()
    disk.fail()
    site.meta.kill()
    disk.remount()
    site.meta.start()
    assert os.listdir(mount) == ["file"]
    writer.kill()


def test_a_rewrite_with_the_same_size_and_time_shows_at_the_next_open(mounts):
    for content in [b"first", b"other"]:
        (mounts[0] / "file").write_bytes(content)
        os.utime(mounts[0] / "file", (1, 1))
        assert (mounts[1] / "file").read_bytes() == content


def test_appends_to_an_open_file_show_to_a_reader_that_has_it_open(mounts):
    with (mounts[0] / "log").open("ab", 0) as log, (mounts[1] / "log").open("rb", 0) as tail:
        for line in [b"one\n", b"two\n"]:
            log.write(line)
            assert wait_until(tail.read) == line


def test_nodes_that_hold_a_log_open_append_to_it_by_turns(mounts):
    with (mounts[0] / "log").open("ab", 0) as one, (mounts[1] / "log").open("ab", 0) as other:
        for log, line in [(one, b"a long line\n"), (other, b"b\n"), (one, b"c\n")]:
            log.write(line)
            os.fsync(log.fileno())
        assert (mounts[1] / "log").read_bytes() == b"a long line\nb\nc\n"
        os.truncate(mounts[1] / "log", 0)
        other.write(b"d\n")
        os.truncate(mounts[1] / "log", 1)
        fcntl.flock(one, fcntl.LOCK_EX)
        one.write(b"e\n")
    assert (mounts[0] / "log").read_bytes() == b"de\n"


def test_a_writer_sees_what_another_node_wrote_just_before_its_own_commit(mounts):
    (mounts[0] / "file").write_bytes(bytes(64 * KIB))
    with (mounts[0] / "file").open("r+b", 0) as one, (mounts[1] / "file").open("r+b", 0) as other:
        os.pwrite(one.fileno(), b"one", 0)
        assert os.pread(one.fileno(), 5, 40 * KIB) == bytes(5)
        os.pwrite(other.fileno(), b"other", 40 * KIB)
        os.fsync(other.fileno())
        os.fsync(one.fileno())
        wait_until(lambda: os.pread(one.fileno(), 5, 40 * KIB) == b"other")


def test_ranks_write_unaligned_ranges_of_one_file(mounts):
    part = 300_001
    (mounts[0] / "file").touch()

    def write(rank):
        with (mounts[rank % 2] / "file").open("r+b", buffering=0) as file:
            for offset in range(rank * part, 24 * part, 4 * part):
                os.pread(file.fileno(), 9000, max(0, offset - 4500))
                os.pwrite(file.fileno(), noise(part, offset), offset)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(4)))
    whole = b"".join(noise(part, offset) for offset in range(0, 24 * part, part))
    assert [(mount / "file").read_bytes() == whole for mount in mounts] == [True, True]


def test_one_creation_wins_and_plain_ones_never_fail(mounts):
    def create(mount, flags):
        def once(number):
            os.close(os.open(mount / f"{flags}-{number}", os.O_CREAT | os.O_WRONLY | flags))

        return [errno_of(once, number) for number in range(200)]

    with ThreadPoolExecutor(2) as pool:
        exclusive = zip(*pool.map(create, mounts, [os.O_EXCL] * 2), strict=True)
        assert all(set(pair) == {None, "EEXIST"} for pair in exclusive)
        assert list(pool.map(create, mounts, [0, 0])) == [[None] * 200] * 2


def test_a_name_that_is_replaced_again_and_again_always_opens_whole(mounts):
    def replace():
        for turn in range(150):
            (mounts[0] / "new").write_bytes(bytes([turn]) * 50 * KIB)
            (mounts[0] / "new").rename(mounts[0] / "latest")

    (mounts[0] / "latest").write_bytes(bytes(50 * KIB))
    with ThreadPoolExecutor(1) as pool:
        replacing = pool.submit(replace)
        while not replacing.done():
            content = (mounts[1] / "latest").read_bytes()
            assert content == content[:1] * 50 * KIB
        replacing.result()


def test_a_file_that_is_removed_elsewhere_stays_while_it_is_open(cluster, mounts):
    (mounts[0] / "file").write_bytes(noise(9 * MIB))
    with (mounts[1] / "file").open("rb") as file:
        (mounts[0] / "file").unlink()
        cluster.meta.kill()
        cluster.meta.start()
        time.sleep(3)
        assert file.read() == noise(9 * MIB)
    cluster.wait_until_empty()


@both_kinds_of_lock
def test_a_lock_excludes_other_nodes_and_hands_over_the_data(mounts, lock):
    (mounts[0] / "count").write_text("0")

    def count(mount):
        with (mount / "count").open("r+b", 0) as file, (mount / "log").open("ab", 0) as log:
            for _ in range(60):
                lock(file, fcntl.LOCK_EX)
                number = int(os.pread(file.fileno(), 9, 0)) + 1
                os.pwrite(file.fileno(), b"%d" % number, 0)
                lock(log, fcntl.LOCK_EX)
                log.write(b"%d\n" % number)
                lock(log, fcntl.LOCK_UN)
                lock(file, fcntl.LOCK_UN)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(count, mounts))
    assert (mounts[0] / "log").read_text().split() == [str(number + 1) for number in range(120)]


def test_ranges_and_shared_locks(mounts):
    def rival_of(file, start, length):
        asked = struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, start, length, 0)
        kind, _, start, length, _ = struct.unpack(
            "hhqqi4x", fcntl.fcntl(file, fcntl.F_GETLK, asked)
        )
        return None if kind == fcntl.F_UNLCK else (kind, start, length)

    with (mounts[0] / "file").open("w+") as one, (mounts[1] / "file").open("r+") as other:
        fcntl.lockf(one, fcntl.LOCK_EX, 100, 0)
        fcntl.lockf(one, fcntl.LOCK_SH, 10, 20)
        fcntl.lockf(one, fcntl.LOCK_UN, 10, 50)
        assert rival_of(other, 25, 1) == (fcntl.F_RDLCK, 20, 10)
        assert rival_of(other, 60, 0) == (fcntl.F_WRLCK, 60, 40)
        assert rival_of(other, 50, 10) is None
        assert errno_of(fcntl.lockf, other, fcntl.LOCK_SH | fcntl.LOCK_NB, 10, 20) is None
        assert errno_of(fcntl.lockf, other, fcntl.LOCK_SH | fcntl.LOCK_NB, 11, 20) == "EAGAIN"
        assert errno_of(fcntl.flock, other, AT_ONCE) is None
        (mounts[0] / "file").open().close()  # Any close ends a process's locks.
        assert rival_of(other, 0, 0) is None


@pytest.mark.parametrize("lock", [fcntl.flock, fcntl.lockf, lock_description])
def test_a_lock_is_free_elsewhere_as_soon_as_its_file_is_closed(mounts, lock):
    holder = (mounts[0] / "file").open("wb", 0)
    for turn in range(1, 400):
        following = (mounts[turn % 2] / "file").open("r+b", 0)
        holder.close()
        holder = following
        assert errno_of(lock, holder, AT_ONCE) is None
    holder.close()


@pytest.mark.parametrize("lock", [fcntl.flock, lock_description])
def test_a_lock_outlasts_every_close_but_the_last(mounts, lock):
    with (mounts[0] / "file").open("w") as one, (mounts[1] / "file").open("r+") as other:
        lock(one, AT_ONCE)
        os.close(os.dup(one.fileno()))
        assert errno_of(lock, other, AT_ONCE) == "EAGAIN"
        with ThreadPoolExecutor(1) as pool:
            refusal = pool.submit(errno_of, lock, other, AT_ONCE)
            while not refusal.done():
                os.close(os.dup(one.fileno()))
            assert refusal.result() == "EAGAIN"
            # Were the lock to stay in doubt, each of these would take 5 s.
            refusals = pool.map(lambda _: errno_of(lock, other, AT_ONCE), range(20), timeout=60)
            assert set(refusals) == {"EAGAIN"}
        one.close()
        assert errno_of(lock, other, AT_ONCE) is None


@pytest.mark.parametrize("lock", [fcntl.flock, fcntl.lockf, lock_description])
def test_children_s_closes_do_not_put_their_parent_s_lock_in_doubt(cluster, mounts, lock):
    (mounts[0] / "file").touch()
    with (mounts[0] / "file").open("r+") as file:
        lock(file, AT_ONCE)
        # If one did, it would wait 5 s to tell the metadata service.
        children = ["sh", "-c", "for each in $(seq 20); do /bin/true; done"]
        with frozen(cluster.meta.process.pid):
            assert subprocess.call(children, pass_fds=[file.fileno()], timeout=60) == 0


def test_a_closed_file_s_lock_is_not_refused_while_its_read_ahead_is_late(cluster, mounts):
    (mounts[1] / "file").write_bytes(noise(MIB))
    with (mounts[0] / "file").open("rb") as one, (mounts[1] / "file").open("rb") as other:
        fcntl.flock(one, AT_ONCE)
        with ThreadPoolExecutor(1) as pool, frozen(cluster.stores[0].process.pid):
            os.posix_fadvise(one.fileno(), 0, 64 * KIB, os.POSIX_FADV_WILLNEED)
            one.close()
            taking = pool.submit(errno_of, fcntl.flock, other, AT_ONCE)
            time.sleep(1)
        assert taking.result() is None


def test_a_locked_file_can_be_closed_while_the_metadata_service_is_silent(cluster, mounts):
    (mounts[0] / "file").touch()
    with (mounts[0] / "file").open() as one, (mounts[1] / "file").open() as other:
        fcntl.flock(one, AT_ONCE)
        with frozen(cluster.meta.process.pid):
            assert errno_of(one.close) is None
        wait_until(lambda: errno_of(fcntl.flock, other, AT_ONCE) is None)


def test_a_signal_ends_a_wait_for_a_lock_and_a_death_frees_one(cluster, mounts):
    script = (
        "import fcntl, sys, time; f = open(sys.argv[1], 'w'); fcntl.flock(f, 2); print(flush=1)"
    )
    holder = cluster.spawn(sys.executable, "-c", script + "; time.sleep(99)", mounts[0] / "file")
    holder.stdout.readline()
    cluster.finish(cluster.spawn("flock", "--wait", 0.3, mounts[1] / "file", "true"), 1)
    waiter = cluster.spawn("flock", mounts[1] / "file", "true")
    holder.kill()
    cluster.finish(waiter)


@both_kinds_of_lock
def test_a_silent_mount_loses_its_locks_and_its_late_writes(site, lock):
    site.start_cluster(meta=["--mount-lease", 2])
    one, other = site.volume(), site.mount_volume()
    fd = os.open(one / "file", os.O_CREAT | os.O_RDWR)
    lock(fd, fcntl.LOCK_EX)
    worker = site.worker(one)
    with (other / "file").open("r+") as file:
        assert errno_of(lock, file, AT_ONCE) == "EAGAIN"
        os.write(fd, b"late")
        with frozen(worker):
            lock(file, fcntl.LOCK_EX)
            file.write("kept")
            file.flush()
            os.fsync(file.fileno())
    assert errno_of((one / "new").touch) == "EIO"
    assert errno_of(os.write, fd, b"later") == "EIO"
    assert errno_of(os.close, fd) == "EIO"
    (one / "new").write_text("The mount goes on.")
    assert (one / "file").read_text() == "kept"


def test_locks_and_open_files_outlast_an_outage_of_the_metadata_service(site):
    site.start_cluster(meta=["--mount-lease", 2])
    one, other = site.volume(), site.mount_volume()
    holder = site.spawn("flock", one / "file", "dd", f"of={one}/file", "bs=1M", stdin=-1)
    wait_until((other / "file").exists)
    wait_until(lambda: site.spawn("flock", "-n", other / "file", "true").wait() == 1)
    holder.stdin.buffer.write(noise(9 * MIB))
    site.meta.kill()
    time.sleep(3)
    site.meta.start()
    site.finish(site.spawn("flock", "-n", other / "file", "true"), 1)
    site.finish(holder)
    assert (other / "file").read_bytes() == noise(9 * MIB)


def test_after_a_worker_s_death_no_close_acknowledges_lost_writes(cluster, mounts):
    one, other = mounts
    (one / "closed").write_bytes(noise(5 * MIB))
    fd = os.open(one / "open", os.O_CREAT | os.O_WRONLY)
    fcntl.flock(fd, fcntl.LOCK_EX)
    os.write(fd, b"unsynced")
    os.kill(cluster.worker(one), signal.SIGKILL)
    assert (one / "closed").read_bytes() == noise(5 * MIB)
    assert [errno_of(os.write, fd, b"x"), errno_of(os.fsync, fd)] == ["EIO", "EIO"]
    cluster.finish(cluster.spawn("flock", "--wait", 10, other / "open", "true"))
    assert errno_of(os.close, fd) == "EIO"


def test_a_reader_goes_on_through_deaths_of_the_worker_unless_it_has_lost_a_lock(cluster, mounts):
    one, other = mounts
    content = noise(40 * MIB)
    (other / "file").write_bytes(content)
    (other / "small").write_bytes(content[:MIB])
    script = 'exec <"$0"; for n in $(seq 40); do dd bs=1M count=1 iflag=fullblock; sleep 0.05; done'
    with (cluster.root / "copy").open("wb") as copy:
        reader = cluster.spawn("sh", "-ec", script, one / "file", stdout=copy)
    idle = os.open(one / "small", os.O_RDONLY)
    for _ in range(8):
        time.sleep(0.15)
        os.kill(cluster.worker(one), signal.SIGKILL)
    cluster.finish(reader)
    assert (cluster.root / "copy").read_bytes() == content
    os.close(idle)

    locked = os.open(one / "small", os.O_RDONLY)
    fcntl.flock(locked, fcntl.LOCK_SH)
    os.kill(cluster.worker(one), signal.SIGKILL)
    assert [errno_of(os.read, locked, 1), errno_of(os.close, locked)] == ["EIO", "EIO"]
    for name in ["file", "small"]:
        (other / name).unlink()
    cluster.wait_until_empty()


def do_what_cannot_be_done_twice(mount):
    for turn in range(150):
        (mount / "new").mkdir()
        with (mount / "new/file").open("x") as file:
            file.write(str(turn))
        (mount / "new").rename(mount / str(turn))
        os.link(mount / f"{turn}/file", mount / "link")
        (mount / "link").unlink()


def test_a_request_whose_reply_is_lost_takes_effect_once(site):
    relay = Relay(site)
    site.meta = Daemon(site, "meta", "meta", *relay.options())
    site.add_store()
    mount = site.volume()
    with another_process() as pool:
        working, losses = pool.submit(do_what_cannot_be_done_twice, mount), 0
        while not working.done():
            relay.losing_until = time.monotonic() + 0.002
            time.sleep(0.03)
            losses += 1
            if losses % 25 == 0:
                site.meta.kill()
                site.meta.start()
                starts = losses // 25 + 1
                wait_until(lambda n=starts: site.meta.log.read_text().count("serving") == n)
                time.sleep(0.7)
        working.result()
    assert losses > 10
    assert [(mount / f"{turn}/file").read_text() for turn in range(150)] == list(
        map(str, range(150))
    )


def test_a_killed_writer_ends_only_when_its_writes_are_stored(cluster, mounts):
    script = """
import os, sys
fd = os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT)
for _ in range(48):
    os.write(fd, b"#" * (1 << 20))
print(flush=True)
input()
"""
    store = cluster.stores[0].process.pid
    with frozen(store):
        writer = cluster.spawn(sys.executable, "-c", script, mounts[0] / "file", stdin=-1)
        writer.stdout.readline()
        writer.kill()
        time.sleep(2)
        assert writer.poll() is None
    writer.wait(60)
    assert (mounts[1] / "file").stat().st_size == 48 * MIB


def test_a_writer_can_be_killed_while_the_servers_are_silent(cluster, mounts):
    with frozen(cluster.stores[0].process.pid):
        writer = cluster.spawn("dd", "if=/dev/zero", f"of={mounts[0]}/file", "bs=1M", "count=900")
        wait_until(lambda: cluster.json("stats", mounts[0])["bytes_written"] > 60 * MIB)
        writer.kill()
        assert writer.wait(20) == -signal.SIGKILL
    (mounts[1] / "file").unlink()
    cluster.wait_until_empty()
