"""Other users than root, and machines that lack something."""

import os
import shutil
import time
from pathlib import Path

import pytest
from harness import PROGRAM, frozen, mount_table, need, need_root, wait_until
from trees import describe, make_awkward_tree

OWNER, STRANGER, TEAM = 54321, 54322, 54323


def as_user(uid):
    return ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]


def in_own_namespace(site, script, status=0):
    """Runs a script whose mounts and processes all end with it."""
    need_root("make a mount namespace")
    words = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
    return site.finish(site.spawn(*words, "sh", "-ec", script, cwd=site.root), status)


@pytest.fixture
def files_of_three_modes(cluster, source):
    need_root("act as other users")
    for name, mode in {"public": 0o644, "private": 0o600, "closed/inside": 0o644}.items():
        (source / name).parent.mkdir(exist_ok=True)
        (source / name).write_text(name)
        (source / name).chmod(mode)
    shutil.chown(source / "private", OWNER)
    (source / "closed").chmod(0o700)
    source.chmod(0o755)
    cluster.stage(source)


def readable_by(cluster, uid, mount):
    names = ["public", "private", "closed/inside"]
    readers = {name: cluster.spawn(*as_user(uid), "cat", mount / "set" / name) for name in names}
    return [name for name, reader in readers.items() if reader.communicate(timeout=30)[0] == name]


@pytest.mark.usefixtures("files_of_three_modes")
def test_other_users_get_in_only_with_allow_other_and_as_modes_allow(cluster):
    assert readable_by(cluster, OWNER, cluster.mount(at="own")) == []
    shared = cluster.mount("--allow-other", at="shared")
    assert readable_by(cluster, OWNER, shared) == ["public", "private"]
    assert readable_by(cluster, STRANGER, shared) == ["public"]


@pytest.mark.usefixtures("files_of_three_modes")
def test_a_user_can_plan_only_what_that_user_may_read(cluster, source):
    for name, mode in {"team": 0o640, "all-but-team": 0o604}.items():
        (source / name).write_text(name)
        shutil.chown(source / name, 0, TEAM)
        (source / name).chmod(mode)
    (source / "link").symlink_to("closed/inside")
    cluster.stage(source)
    mount = cluster.mount("--allow-other")
    program, order = shutil.copy(PROGRAM, cluster.root), cluster.root / "order"

    def may(user, name):
        order.write_text(f"set/{name}")
        order.chmod(0o644)
        return cluster.spawn(*user, program, "plan", mount, "--order", order).wait(30) == 0

    names = ["private", "closed/inside", "link", "closed/../public", "team"]
    assert not any(may(as_user(STRANGER), name) for name in names)
    assert cluster.json("stats", mount)["bytes_fetched"] == 0
    names += ["public", "all-but-team"]
    for user, wanted in [
        (as_user(OWNER), ["private", "public", "all-but-team"]),
        ([*as_user(STRANGER)[:-1], f"--groups={TEAM}"], ["team", "public"]),
        ([], names),
    ]:
        assert [name for name in names if may(user, name)] == wanted


def test_the_main_job_needs_no_root(site):
    need_root("act as another user")
    home = site.root / "home"
    (home / "source").mkdir(parents=True)
    (home / "source/file").write_text("content\n")
    shutil.copy(PROGRAM, home)
    (home / "job").write_text(
        """
        ./stokefs up --capacity 1G mount >&2
        ./stokefs stage source set
        cat mount/set/file
        ./stokefs doctor >&2
        ./stokefs mount other --allow-other 2>&1 | grep -o user_allow_other

        stats=$(./stokefs stats mount)
        kill -9 $(echo "$stats" | awk '/^supervisor_pid/ {print $2}')
        while stat -f mount >/dev/null 2>&1; do sleep 0.05; done
        ./stokefs up mount >&2
        cat mount/set/file

        exec 3< mount/set/file
        ./stokefs umount mount 2>&1 | grep -o 'in use'
        ./stokefs umount --force mount
        ./stokefs up mount >&2
        ./stokefs down >&2
        ! grep "$PWD/mount" /proc/mounts
        """
    )
    # The namespace gets the /dev/fuse and fuse.conf of a stock Debian, whatever this machine has.
    script = f"""
        mkdir stock && mount -t tmpfs none stock
        mknod -m 666 stock/fuse c 10 229 && mount --bind stock/fuse /dev/fuse
        touch stock/conf && mount --bind stock/conf /etc/fuse.conf
        chown -R nobody home && cd home
        unset STOKEFS_CLUSTER
        STOKEFS_DIR=$PWD/cluster {" ".join(as_user("$(id -u nobody)"))} sh -e job
    """
    printed = in_own_namespace(site, script).stdout
    assert printed.splitlines() == ["set@1", "content", "user_allow_other", "content", "in use"]


def test_without_dev_fuse_the_message_says_so_and_get_still_works(cluster, source):
    make_awkward_tree(source, large=False)
    cluster.stage(source)
    script = f"""
        mount -t tmpfs none /dev && mknod /dev/null c 1 3 && mknod /dev/urandom c 1 9
        {PROGRAM} get set copy
        {PROGRAM} doctor || {PROGRAM} mount mount
    """
    done = in_own_namespace(cluster, script, status=1)
    assert "/dev/fuse" in done.stdout
    assert "cannot open /dev/fuse" in done.stderr
    assert "--device /dev/fuse" in done.stderr
    assert describe(cluster.root / "copy") == describe(source)


def test_a_store_works_where_o_direct_is_refused(site, source):
    (source / "file").write_text("content")
    script = f"""
        mkdir embedded && mount -t ramfs none embedded
        unset STOKEFS_CLUSTER
        {PROGRAM} up --capacity 1G
        {PROGRAM} stage source set && {PROGRAM} verify set
        cat embedded/store.log
        {PROGRAM} down
    """
    assert "O_DIRECT is not available" in in_own_namespace(site, script).stdout


def test_where_io_uring_is_forbidden_one_line_says_that_epoll_is_used(cluster, source):
    need(shutil.which("strace"), "strace is not installed")
    (source / "file").write_text("content")
    forbid = ["strace", "-f", "-o", "/dev/null", "-e", "inject=io_uring_setup:error=EPERM"]
    cluster.env["ASAN_OPTIONS"] += ":detect_leaks=0"  # The leak check cannot run under strace.
    done = cluster.finish(cluster.spawn(*forbid, PROGRAM, "stage", source, "set"))
    assert done.stderr.count("using epoll") == 1
    cluster.run("verify", "set")


def test_a_disk_that_fills_up_fails_the_stage_and_gets_its_space_back(cluster, source):
    with (source / "large").open("wb") as file:
        file.write(bytes(40 << 20))
    cluster.stores[0].kill()
    script = f"""
        mkdir small && mount -t tmpfs -o size=64m none small
        {PROGRAM} store --dir small/store &
        until {PROGRAM} status | grep -q down && {PROGRAM} status | grep -qw up; do sleep 0.1; done
        kill -STOP $! && head -c 50m /dev/zero > small/filler
        (sleep 0.5; kill -CONT $!) &
        if {PROGRAM} stage source set; then exit 9; fi
        while find small/store -type f -size +8k | grep -q .; do sleep 0.1; done
    """
    assert "space" in in_own_namespace(cluster, script).stderr
    assert cluster.labels() == []


def test_the_first_look_at_a_mount_is_not_refused_as_a_dataset_appears(cluster, source):
    """Until the kernel has taken in the root's mode, it lets in only those who may override it."""
    powerless = ["setpriv", "--bounding-set=-all"] if os.geteuid() == 0 else []
    one_core = ["taskset", "--cpu-list", min(os.sched_getaffinity(0))]
    cluster.run("stage", source, "old")
    point = cluster.root / "mount"
    daemon = cluster.start("mount", "--foreground", point, launcher=one_core)
    workers = Path(f"/proc/{daemon.pid}/task/{daemon.pid}/children")
    wait_until(lambda: point in mount_table() and workers.read_text())
    time.sleep(0.3)  # Asking whether it is ready would be the first look.
    with frozen(int(workers.read_text())):
        cluster.run("stage", source, "new")
        # It takes in the answer only when the mount has nothing left to do.
        look = cluster.spawn(*one_core, "chrt", "--idle", 0, *powerless, "env", "-C", point, "true")
        time.sleep(0.3)
    cluster.finish(look)
    wait_until(lambda: sorted(os.listdir(point)) == ["new", "old"])
