"""mount --writable: changes to datasets, which go to a volume."""

import errno
import mmap
import os
import random
import shutil
import signal
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import MIB, errno_of, stopped, wait_until
from trees import describe, make_awkward_tree, make_files, noise, write_files

LARGE = noise(5 * MIB + 7)
FILES = {"a": b"first", "b": b"second", "d/c": b"third", "d/e/f": b"fourth", "d/large": LARGE}


@pytest.fixture
def staged(cluster, source):
    write_files(source, FILES)
    (source / "d/link").symlink_to("c")
    (source / "empty").mkdir()
    cluster.stage(source)
    return cluster


@pytest.fixture
def nodes(staged):
    """The dataset on two nodes, whose kernels have cached all of it. The first hears of no open."""
    tops = [
        staged.mount("--writable=changes", *options, at=f"node{number}") / "set"
        for number, options in enumerate([["--local-locks"], []])
    ]
    for top in tops * 10:  # Enough opens for the kernel to stop telling of them.
        content(top)
    return tops


def content(top):
    found = {}
    for folder, folders, files in os.walk(top):
        assert len(set(folders + files)) == len(folders + files)
        for path in (top / folder / name for name in folders + files):
            mode = path.lstat().st_mode
            if path.is_symlink():
                found[path.relative_to(top)] = os.readlink(path)
            else:
                found[path.relative_to(top)] = mode, path.is_dir() or path.read_bytes()
    return found


def volumes(site):
    return [each["name"] for each in site.json("scratch", "ls")["volumes"]]


def test_an_unchanged_dataset_reads_as_it_does_without_the_option(cluster, source):
    make_awkward_tree(source)
    cluster.stage(source)
    assert content(cluster.mount("--writable") / "set") == content(source)


def test_changes_leave_the_version_and_its_source_alone_and_end_with_the_mount(staged, source):
    before = describe(source)
    mount = staged.root / "mount"
    staged.run("mount", "--writable", mount)
    (mount / "set/d/labels.cache").write_bytes(LARGE)
    (mount / "set/a").write_text("changed")
    shutil.rmtree(mount / "set/d/e")
    assert sorted(os.listdir(mount / "set/d")) == ["c", "labels.cache", "large", "link"]
    assert errno_of((mount / "new").mkdir) == "EROFS"
    assert describe(staged.mount(at="plain") / "set") == describe(source) == before
    staged.run("umount", mount)
    assert volumes(staged) == []
    assert content(staged.mount("--writable") / "set") == content(source)


def test_kept_changes_belong_to_one_version(staged, source):
    mount = staged.mount("--writable=changes")
    (mount / "set/new").write_text("kept")
    (mount / "set/a").unlink()
    changed = content(mount / "set")
    staged.run("umount", mount)
    (source / "b").write_text("newer")
    staged.stage(source)
    mount = staged.mount("--writable=changes")
    assert content(mount / "set@1") == changed
    assert content(mount / "set@2") == content(source)
    [folder] = staged.mount_volume(name="changes").glob("set@1-*")
    assert (folder / "new").read_text() == "kept"


def change_at_random(dice):
    """Gives a change, as a function of a tree's top."""
    folders = ["", "", "d/", "d/", "d/e/", "n/", "empty/"]
    names = ["a", "b", "c", "f", "large", "link", "x", "e", "n", "empty"]
    one, other = (dice.choice(folders) + dice.choice(names) for _ in range(2))
    data, offset = dice.randbytes(dice.choice([1, 5000, 70_000])), dice.randrange(9000)

    def write(flags):
        def change(top):
            with open(os.open(top / one, flags | os.O_NOFOLLOW, 0o644), "wb", 0) as file:
                file.seek(offset)
                file.write(data)

        return change

    def move(top):
        try:
            os.rename(top / one, top / other)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            return "cannot"

    return dice.choice(
        [
            write(os.O_RDWR),
            write(os.O_WRONLY | os.O_CREAT | os.O_TRUNC),
            write(os.O_WRONLY | os.O_CREAT | os.O_APPEND),
            write(os.O_WRONLY | os.O_CREAT | os.O_EXCL),
            move,
            move,
            lambda top: os.truncate(top / one, offset),
            lambda top: os.chmod(top / one, 0o700 | offset % 64),
            lambda top: os.unlink(top / one),
            lambda top: os.mkdir(top / one),
            lambda top: os.rmdir(top / one),
            lambda top: os.link(top / one, top / other, follow_symlinks=False),
        ]
    )


@pytest.mark.parametrize("seed", range(4))
def test_each_node_sees_at_once_what_a_local_disk_would_show(nodes, source, seed):
    dice = random.Random(seed)
    for step in range(150):
        change, outcomes = change_at_random(dice), []
        for top in [dice.choice(nodes), source]:
            try:
                outcomes.append(change(top))
            except OSError as error:
                outcomes.append(error.errno)
            if outcomes == ["cannot"]:
                break
        else:
            assert outcomes[0] == outcomes[1], step
        # A folder's own attributes may take a second to reach other nodes.
        seen = [content(top) for top in [source, *nodes]]
        seen = [{k: v for k, v in each.items() if v[-1] is not True or not v} for each in seen]
        assert seen[0] == seen[1] == seen[2], step
        assert len({frozenset(top.rglob("*")).__len__() for top in [source, *nodes]}) == 1
    wait_until(lambda: content(source) == content(nodes[0]) == content(nodes[1]))


def test_a_folder_of_the_dataset_is_moved_by_copying(nodes):
    assert errno_of(os.rename, nodes[0] / "d", nodes[0] / "moved") == "EXDEV"
    before = content(nodes[1] / "d")
    subprocess.run(["mv", nodes[0] / "d", nodes[0] / "moved"], check=True, timeout=60)
    assert content(nodes[1] / "moved") == before
    assert not (nodes[1] / "d").exists()


def test_a_file_that_is_open_outlasts_its_name(nodes):
    here, there = nodes
    (here / "new").write_text("new")
    with (
        open(here / "a", "r+b", 0) as written,
        open(there / "b", "rb", 0) as replaced,
        open(here / "new", "rb", 0) as new,
        tempfile.TemporaryFile(dir=here) as nameless,
    ):
        (here / "a").unlink()
        (here / "new").unlink()
        (here / "x").write_text("other")
        (here / "x").rename(here / "b")
        written.write(b"F")
        nameless.write(LARGE)
        nameless.seek(0)
        for file in [written, replaced, new]:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        assert os.pread(written.fileno(), 9, 0) == b"First"
        assert (replaced.read(), new.read(), nameless.read()) == (b"second", b"new", LARGE)
    assert not (there / "a").exists()
    assert (there / "b").read_text() == "other"


def test_a_mapping_s_writes_are_stored_and_other_nodes_do_not_disturb_it(nodes):
    here, there = nodes
    with open(here / "d/large", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[:4] = b"mine"
        mapped.flush()
        with open(there / "d/large", "r+b") as other:
            assert other.read(4) == b"mine"
            os.pwrite(other.fileno(), b"next", 0)
        (here / "d/large").stat()
        assert mapped[:4] == b"mine"
    assert (here / "d/large").read_bytes() == b"next" + LARGE[4:]


def test_fetching_ahead_never_brings_back_a_changed_file_s_bytes(cluster, source):
    contents = make_files(source, 2000, 3000)
    cluster.stage(source)
    top = cluster.mount("--writable") / "set"
    for name in sorted(contents)[::50]:
        contents[name] = b"changed" + contents[name][7:]
        with open(top / name, "r+b") as file:
            file.write(b"changed")
    cluster.run("warm", top)
    assert all((top / name).read_bytes() == data for name, data in contents.items())


def test_fetching_ahead_never_overwrites_what_a_mapping_has_yet_to_write_back(cluster, source):
    contents = make_files(source, 500, 3000)
    cluster.stage(source)
    top = cluster.mount("--writable") / "set"
    with open(top / "000/000007", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[:7] = b"changed"
        cluster.run("warm", top)
        assert all(len((top / name).read_bytes()) == 3000 for name in contents)
        assert mapped[:7] == b"changed"


def test_a_reader_keeps_a_file_that_another_node_renames(nodes):
    with open(nodes[1] / "d/large", "rb", 0) as file:
        (nodes[0] / "d/large").rename(nodes[0] / "moved")
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        assert file.read() == LARGE


def test_a_file_s_space_comes_back_though_another_node_has_read_it(staged, nodes):
    (nodes[0] / "cache").write_bytes(LARGE)
    assert (nodes[1] / "cache").read_bytes() == LARGE
    (nodes[0] / "cache").unlink()
    wait_until(lambda: staged.volume_state("changes")["used_bytes"] < MIB, 90)


def test_nodes_that_change_one_folder_at_once_lose_nothing(cluster, source):
    write_files(source, {str(number): b"x" for number in range(400)} | {"log": b""})
    cluster.stage(source)
    tops = [cluster.mount("--writable=changes", at=f"node{rank}") / "set" for rank in range(3)]
    assert [len(content(top)) for top in tops] == [401] * 3

    def work(rank):
        for number in range(rank, 300, 3):
            (tops[rank] / str(number)).unlink()
            with open(tops[rank] / "log", "a") as log:
                log.write(f"{number:1000}\n")

    with ThreadPoolExecutor() as pool:
        list(pool.map(work, range(3)))
    for top in tops:
        assert sorted(map(int, (top / "log").read_text().splitlines())) == list(range(300))
        assert len(os.listdir(top)) == 101
        wait_until(lambda top=top: not any((top / str(number)).exists() for number in range(300)))


def test_changes_outlast_the_mount_s_worker_and_a_restart_of_the_service(staged, nodes):
    here, there = nodes
    with open(here / "a", "r+b", 0) as file:
        file.write(b"F")
        os.kill(staged.worker(here.parent), signal.SIGKILL)
        (there / "b").unlink()
        wait_until(lambda: not (here / "b").exists())
        file.write(b"I")
    staged.meta.kill()
    staged.meta.start()
    (here / "d/c").unlink()
    assert not (there / "d/c").exists()
    assert (there / "a").read_text() == "FIrst"


def test_unchanged_files_stay_readable_while_the_service_is_away(staged, nodes):
    (nodes[0] / "d/labels.cache").write_text("new")
    assert (nodes[0] / "d/c").read_text() == "third"
    with stopped(staged.meta):
        script = f"sleep 1.5; cat {nodes[0]}/d/c"
        assert staged.finish(staged.spawn("timeout", 20, "sh", "-c", script)).stdout == "third"


def test_a_full_volume_fails_the_write_and_leaves_the_original(staged):
    staged.run("scratch", "create", "small", "--quota", "1M")
    top = staged.mount("--writable=small") / "set"
    with open(top / "d/large", "r+b", 0) as file:
        assert errno_of(file.write, b"x") == "EDQUOT"
    assert (top / "d/large").read_bytes() == LARGE
    (top / "d/large").write_text("short")
    assert (top / "d/large").read_text() == "short"


@pytest.mark.parametrize("options", [[], ["--local-locks"]])
def test_a_mapping_s_write_that_finds_no_room_leaves_the_original(staged, options):
    staged.run("scratch", "create", "small", "--quota", "1M")
    large = staged.mount("--writable=small", *options) / "set/d/large"
    with large.open("r+b") as file, mmap.mmap(file.fileno(), 0) as pages:
        pages[:3] = pages[-3:] = b"new"
        assert errno_of(pages.flush) is not None
    wait_until(lambda: large.read_bytes() == LARGE)


def test_run_gives_its_command_a_writable_dataset(staged, site, source):
    script = 'cd "$STOKEFS_MOUNT/set"; echo "x = 1" >tool.py; python3 -c "import tool"; ls -d __py*'
    site.env.pop("PYTHONDONTWRITEBYTECODE", None)
    ran = site.run("run", "--writable", "--dataset", "set", "--", "sh", "-ec", script)
    assert ran.stdout == "__pycache__\n"
    assert volumes(site) == []

    del site.env["STOKEFS_CLUSTER"]
    words = ["--stage", f"set={source}", "--", "sh", "-ec", script]
    assert site.run("run", "--writable", *words).stdout == "__pycache__\n"
    assert "would end with this run" in site.run("run", "--writable=v", *words, status=1).stderr
    assert "nothing after" in site.run("run", "--writable=", *words, status=2).stderr


def test_a_grant_needs_some_right_to_write_and_keeps_its_changes_to_itself(staged):
    def grant(name, *rights):
        staged.run("grant", "--read", "set", *rights, "--output", staged.root / name)
        return ["--cluster", staged.root / name]

    reader, alice, bob = grant("reader"), grant("a", "--write", "a"), grant("b", "--write", "b")
    refusal = staged.run("mount", staged.root / "x", "--writable", *reader, status=1).stderr
    assert "the grant allows no writing" in refusal
    top = staged.mount("--writable", *alice) / "set"
    with open(top / "d/large", "ab") as file:
        file.write(b"!")
    [name] = volumes(staged)
    again = staged.mount(f"--writable={name}", *alice, at="again")
    assert (again / "set/d/large").read_bytes() == LARGE + b"!"
    staged.run("mount", staged.root / "x", f"--writable={name}", *bob, status=1)


def test_a_volume_s_name_without_the_equals_sign_is_explained(site):
    for words in [
        ["mount", site.root, "--writable", "v"],
        ["run", "--writable", "v", "--", "true"],
    ]:
        assert "--writable=VALUE" in site.run(*words, status=2).stderr


def test_a_file_shows_no_size_that_a_reader_cannot_read_yet(cluster, source):
    (source / "file").touch()
    cluster.stage(source)
    path = cluster.mount("--writable") / "set/new"
    path.touch()
    script = 'until [ -s "$0" ]; do sleep 0.01; done; sleep 0.2; cat "$0" | wc -c'
    with stopped(*cluster.stores):
        reader = cluster.spawn("sh", "-c", script, path)
        writer = cluster.spawn("dd", "if=/dev/urandom", f"of={path}", "bs=100K", "count=1")
        time.sleep(1.5)
    cluster.finish(writer)
    assert cluster.finish(reader).stdout == "102400\n"
