"""The command line: usage, output, the embedded cluster, and copying out."""

import os
import pty
import re
import shutil
import signal
import time

import pytest
from harness import GIB, MIB, ROOT, errno_of, mount_table, need, stopped, wait_until
from trees import noise


@pytest.fixture
def embedded(site):
    del site.env["STOKEFS_CLUSTER"]
    return site


@pytest.mark.parametrize(
    "words",
    [
        ["mount", "m", "--prefetch", "on"],
        ["mount", "m", "--cache-dir", "c"],
        ["mount", "m", "--cache-size", "1G"],
        ["mount", "m", "--cache-dir", "c", "--cache-size", "0"],
        ["warm"],
        ["bench", "--readers", "0"],
        ["bench", "set", "--size", "4K"],
        [],
        ["frobnicate"],
        ["ls", "--nonsense"],
        ["ls", "set", "extra"],
        ["pin"],
        ["pin", "set", "--for", "14"],
        ["stage", "source", "set", "--part", "0/2", "--dry-run"],
        ["stage", "only-one"],
        ["mount"],
        ["mount", ""],
        ["mount", "point", "--memory", "lots"],
        ["mount", "point", "--memory", "1K"],
        ["mount", "point", "--timeout", "0"],
        ["mount", "point", "--timeout", "nan"],
        ["meta"],
        ["meta", "--dir", "meta", "--listen", "no-port"],
        ["store", "--dir", "store", "--capacity", "-5G"],
        ["status", "--wait-stores", "-1"],
    ],
    ids=" ".join,
)
def test_wrong_usage_exits_with_2_and_does_nothing(site, words):
    done = site.run(*words, status=2, cwd=site.root)
    assert "--help" in done.stderr
    assert (done.stdout, os.listdir(site.root)) == ("", [])


def test_the_manual_has_every_command_and_option(site):
    manual = (ROOT / "docs/commands.md").read_text()
    commands = re.findall(r"^  ([a-z]+)  ", site.run("--help").stdout, re.MULTILINE)
    assert len(commands) >= 14
    for command in commands:
        [section] = re.findall(
            rf"^## {command}\n(.*?)(?=^## |\Z)", manual, re.MULTILINE | re.DOTALL
        )
        text = site.run(command, "--help").stdout
        for inner in re.findall(r"^  ([a-z]+)  ", text, re.MULTILINE):
            text += site.run(command, inner, "--help").stdout
        options = set(re.findall(r"^  (--[a-z-]+)", text, re.MULTILINE))
        assert options - {"--cluster"} <= set(re.findall(r"--[a-z-]+", section))


def test_with_no_cluster_the_message_says_how_to_get_one(embedded):
    assert "stokefs up" in embedded.fails("ls")
    assert "Nothing is running" in embedded.run("down").stdout


def test_up_and_down_can_be_repeated_and_keep_the_data(embedded, source):
    mount = embedded.root / "mount"
    (source / "file").write_text("content")
    racing = [embedded.start("up", mount, "--capacity", "1G") for _ in range(2)]
    for each in racing:
        embedded.finish(each)
    embedded.stage(source)
    with (mount / "set/file").open():
        assert "in use" in embedded.fails("down")
        assert embedded.labels() == ["set@1"]
    for _ in range(2):
        embedded.run("down")
        assert mount not in mount_table()
    assert embedded.json("up", mount)["mountpoint"] == str(mount)
    assert (mount / "set/file").read_text() == "content"


def test_down_unmounts_its_own_cluster_at_the_points_given_to_up(embedded):
    again, foreign, by_hand = (embedded.root / name for name in ["again", "foreign", "by-hand"])
    for point in [again, foreign]:
        embedded.run("up", point)
        embedded.run("umount", point)
    embedded.run("up", foreign, "--dir", embedded.root / "other")
    assert "already mounted" in embedded.fails("up", foreign)
    for point in [again, by_hand]:
        embedded.run("mount", point)
    embedded.run("down")
    assert {again, foreign, by_hand} & set(mount_table()) == {foreign, by_hand}
    embedded.run("up", by_hand)
    assert os.listdir(by_hand) == []


def test_up_remembers_its_capacity_and_survives_losing_its_cluster_file(embedded):
    embedded.run("up", "--capacity", "30M")
    assert "after stokefs down" in embedded.run("up", "--capacity", "20M").stderr
    for command in ["up", "down"]:
        (embedded.root / "embedded/cluster.toml").unlink()
        assert f"StokeFS is {command}" in embedded.run(command).stdout
    embedded.run("up")
    assert embedded.json("status")["stores"][0]["capacity_bytes"] == 20 * MIB
    assert "store's directory" in embedded.fails("up", "--dir", embedded.root / "embedded/store")
    assert "hide" in embedded.fails("up", embedded.root / "embedded/store")


def test_up_in_another_directory_says_how_to_use_it(embedded, source):
    assert "STOKEFS_CLUSTER" in embedded.run("up", "--dir", "here", cwd=embedded.root).stdout
    file = embedded.root / "here/cluster.toml"
    assert embedded.stage(source, "set", "--cluster", file) == "set@1"
    assert "set@1" in embedded.run("--cluster", file, "ls").stdout
    assert "no cluster file" in embedded.fails("ls")


def test_an_up_that_fails_says_why_and_leaves_nothing_running(embedded):
    (embedded.root / "file").touch()
    assert "Not a directory" in embedded.fails("up", embedded.root / "file")
    assert "Nothing is running" in embedded.run("down").stdout
    (embedded.root / "embedded/store/identity").write_text("format 99\n")
    assert "format 99" in embedded.fails("up")
    assert "Nothing is running" in embedded.run("down").stdout


def test_json_has_the_promised_keys(cluster, source):
    (source / "file").write_bytes(noise(1000))
    staged = cluster.json("stage", source, "set")
    sizes = {"files": 1, "bytes": 1000, "bytes_sent": 1000}
    digest = staged.pop("digest")
    rest = {"replicas": 1, "transport": "tcp", "unchanged": False, "evicted": []}
    assert staged == {"name": "set", "version": 1, "on_demand": False, **sizes, **rest}
    [listed] = cluster.json("ls")["datasets"]
    assert all(abs(listed.pop(key) - time.time()) < 600 for key in ["staged_unix_s", "used_unix_s"])
    staged = {key: staged[key] for key in ["name", "version", "files", "bytes"]}
    health = {"replicas": 1, "health": "ok", "degraded_bytes": 0, "lost_bytes": 0}
    kept = {"in_use": False, "ttl_s": None, "pinned": False, "pinned_until_unix_s": None}
    origin = {"source": str(source), "digest": digest, "on_demand": None}
    assert listed == {**staged, **origin, **kept, **health}
    copies = {"damaged_copies": 0, "unreachable_copies": 0}
    assert cluster.json("verify", "set") == {**staged, "damaged": [], **copies}
    assert cluster.json("get", "set", cluster.root / "copy") == staged
    [store] = cluster.json("status")["stores"]
    assert (store["state"], store["transport"]) == ("up", "tcp")
    assert store["used_bytes"] == cluster.stores[0].blobs()[0].stat().st_size
    assert 0 < store["capacity_bytes"] <= 8 * GIB
    mount = cluster.mount("--memory", "1.5g")
    (mount / "set/file").read_bytes()
    stats = cluster.json("stats", mount)
    assert (stats["bytes_fetched"], stats["memory_budget_bytes"]) == (1000, 1536 * MIB)
    assert stats["fuse_requests"] > 0
    os.kill(stats["worker_pid"], 0)
    names = [check["name"] for check in cluster.json("doctor")["checks"]]
    assert names == [
        "FUSE",
        "io_uring",
        "RDMA",
        "locked memory",
        "key",
        f"store {store['address']}",
    ]


def test_get_copies_a_file_or_a_folder_and_overwrites_nothing(cluster, source):
    (source / "folder").mkdir()
    (source / "folder/file").write_text("content")
    cluster.stage(source)
    out = cluster.root / "out"
    cluster.run("get", "set@1/folder/", out)
    cluster.run("get", "set/folder/file", out / "renamed")
    (out / "into").mkdir()
    cluster.run("get", "set/folder/file", out / "into")
    assert [(out / n).read_text() for n in ["file", "renamed", "into/file"]] == ["content"] * 3
    cluster.run("get", "set/folder/file", f"{out}/made/")
    assert (out / "made/file").read_text() == "content"
    (out / "file").write_text("mine")
    assert "exists" in cluster.fails("get", "set/folder", out)
    assert "exists" in cluster.fails("get", "set/folder/file", out / "file")
    assert (out / "file").read_text() == "mine"
    assert '"nothing"' in cluster.fails("get", "set/nothing", out / "new")
    assert 'no dataset "other"' in cluster.fails("get", "other", out / "new")
    assert not (out / "new").exists()


def test_a_get_that_is_killed_leaves_no_short_file(site, source):
    site.start_cluster(stores=2)
    (source / "large").write_bytes(noise(5 * MIB))
    site.stage(source)
    with_the_end = min(site.stores, key=lambda store: store.blobs()[0].stat().st_size)
    with stopped(with_the_end):
        copying = site.start("get", "set", site.root / "copy")
        wait_until((site.root / "copy").exists)
        time.sleep(0.3)
        copying.kill()
    assert os.listdir(site.root / "copy") == []


@pytest.fixture(params=["with O_TMPFILE", "without"])
def destination(cluster, request):
    point, lower, upper, work = (cluster.root / name for name in ["to", "lower", "upper", "work"])
    for folder in [point, lower, upper, work]:
        folder.mkdir()
    if request.param == "with O_TMPFILE":
        yield point
        return
    need(shutil.which("fuse-overlayfs"), "there is no fuse-overlayfs")
    layers = f"lowerdir={lower},upperdir={upper},workdir={work}"
    cluster.spawn("fuse-overlayfs", "-f", "-o", layers, point)
    wait_until(point.is_mount)
    try:
        assert errno_of(os.open, point, os.O_TMPFILE | os.O_WRONLY) == "ENOTSUP"
        yield point
    finally:
        cluster.finish(cluster.spawn("fusermount3", "-uz", point))


@pytest.mark.parametrize("size", [100, 5 * MIB])
def test_get_names_a_file_only_once_it_is_whole(cluster, source, destination, size):
    (source / "file").write_bytes(noise(size))
    cluster.stage(source)
    killer = ["strace", "-fo", "/dev/null", "-e", "inject=pwrite64:signal=KILL"]
    cluster.run("get", "set", destination, launcher=killer, status=-signal.SIGKILL)
    left = set(os.listdir(destination))
    assert all(name.startswith(".stokefs-get-") for name in left)

    cluster.run("get", "set", destination)
    assert (destination / "file").read_bytes() == (source / "file").read_bytes()
    (destination / "file").write_text("mine")
    assert "exists" in cluster.fails("get", "set", destination)
    assert (destination / "file").read_text() == "mine"
    assert set(os.listdir(destination)) == left | {"file"}


@pytest.mark.parametrize("destination", ["without"], indirect=True)
@pytest.mark.parametrize("refused", [[], ["-e", "inject=linkat:error=EPERM"]], ids=["NFS", "FAT"])
def test_get_overwrites_nothing_where_a_rename_takes_no_flags(
    cluster, source, destination, refused
):
    (source / "file").write_text("staged")
    cluster.stage(source)
    # A leak check cannot run under a tracer.
    cluster.env["LSAN_OPTIONS"] = "detect_leaks=0"
    tracer = ["strace", "-fo", "/dev/null", "-e", "inject=renameat2:error=EINVAL:when=1", *refused]
    cluster.run("get", "set", destination, launcher=tracer)
    assert (destination / "file").read_text() == "staged"
    (destination / "file").write_text("mine")
    assert "exists" in cluster.fails("get", "set", destination, launcher=tracer)
    assert (destination / "file").read_text() == "mine"
    assert os.listdir(destination) == ["file"]


def test_a_terminal_shows_progress_with_the_rate_and_the_time_left(cluster, source):
    (source / "large").write_bytes(noise(20 * MIB))
    screen, terminal = pty.openpty()
    with stopped(cluster.stores[0]):
        staging = cluster.start("stage", source, "set", stderr=terminal)
        wait_until(lambda: cluster.used_bytes() > 0)
        time.sleep(0.3)
    assert cluster.finish(staging).stdout == "set@1\n"
    shown = os.read(screen, 10_000).decode()
    os.close(screen)
    os.close(terminal)
    assert re.search(r"\r.*staging: .* of 20.0 MiB, .*B/s, .* left", shown)


def test_output_that_cannot_be_written_is_a_failure(cluster):
    with open("/dev/full", "w") as full:
        assert "No space" in cluster.fails("ls", "--json", stdout=full)


@pytest.mark.parametrize("is_running", [True, False])
def test_the_embedded_cluster_does_not_age_away(embedded, source, is_running):
    def clear_away_all_that_is_old():
        (embedded.root / "old").write_text("")
        rule = embedded.root / "rule.conf"
        rule.write_text(f"d {embedded.root} - - - 0\nx {source}\nx {embedded.root}/sanitizer*\n")
        embedded.finish(embedded.spawn("systemd-tmpfiles", "--clean", rule))
        assert not (embedded.root / "old").exists()

    (source / "file").write_text("content")
    embedded.run("up", "--capacity", "1G")
    embedded.stage(source, "earlier")
    embedded.run("down")
    for path in (embedded.root / "embedded").rglob("*"):  # As an earlier release left them.
        path.chmod(path.stat().st_mode & 0o777)
    embedded.run("up")
    embedded.stage(source, "later")
    if not is_running:
        embedded.run("down")
    clear_away_all_that_is_old()
    embedded.run("down")
    embedded.run("up", embedded.root / "mount")
    for name in ["earlier", "later"]:
        assert (embedded.root / "mount" / name / "file").read_text() == "content"
    assert embedded.json("status")["stores"][0]["capacity_bytes"] == GIB
