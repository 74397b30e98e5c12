"""Versions go only when a user has said that they may."""

import errno
import gzip
import os
import signal
import time

import pytest
from archives import saved, tar_of
from harness import MIB, need_root, stopped, wait_until
from trees import contents_of, noise, write_files


@pytest.fixture
def small(site):
    """Room for four of stage_file's datasets."""
    return site.start_cluster(capacity="18M")


def stage_file(site, name, *options, size=4 * MIB, seed=0, status=0):
    (site.root / name).mkdir(exist_ok=True)
    (site.root / name / "file").write_bytes(noise(size, f"{name} {seed}"))
    return site.run("stage", site.root / name, name, *options, status=status)


def test_eviction_takes_the_least_recently_used_that_are_neither_in_use_nor_pinned(small):
    for name in "abcd":
        stage_file(small, name)
    assert "--evict" in stage_file(small, "e", status=1).stderr
    small.run("verify", "a")
    assert "evicted b@1" in stage_file(small, "e", "--evict").stderr
    assert small.json("pin", "c")["pinned"]
    small.mount("--dataset", "d")
    wait_until(lambda: any(each["in_use"] for each in small.json("ls")["datasets"]))
    small.meta.kill()
    small.meta.start()
    assert "not be enough" in stage_file(small, "f", "--evict", size=12 * MIB, status=1).stderr
    assert small.labels() == ["a@1", "c@1", "d@1", "e@1"]
    small.run("unpin", "c@1")
    assert small.staged(small.root / "f", "f", "--evict")["evicted"] == ["c@1", "a@1", "e@1"]
    small.run("verify", "f")


def test_eviction_passes_over_a_version_that_would_free_nothing(small):
    stage_file(small, "a", size=8 * MIB)
    (small.root / "a/more").write_text("more")
    small.run("pin", small.stage(small.root / "a", "a"))
    stage_file(small, "b", size=8 * MIB)
    stage_file(small, "c", "--evict")
    assert small.labels() == ["a@1", "a@2", "c@1"]


def test_a_version_makes_way_for_its_successor_which_keeps_what_they_share(small):
    (small.root / "a").mkdir()
    (small.root / "a/kept").write_bytes(noise(4 * MIB))
    stage_file(small, "a", size=8 * MIB)
    assert "space" in stage_file(small, "a", size=8 * MIB, seed=1, status=1).stderr
    staged = small.staged(small.root / "a", "a", "--evict")
    assert (staged["evicted"], staged["bytes_sent"]) == (["a@1"], 8 * MIB)
    assert contents_of(small.mount() / "a") == contents_of(small.root / "a")


def test_nothing_is_evicted_for_files_that_prove_unchanged_or_for_a_stage_that_is_refused(small):
    stage_file(small, "b")
    stage_file(small, "a", size=12 * MIB)
    (small.root / "a/file").touch()
    staged = small.staged(small.root / "a", "a", "--evict")
    assert (staged["evicted"], staged["bytes_sent"]) == ([], 0)
    archive = saved(small, "clash.tar", tar_of({"file": noise(5 * MIB)}))
    assert "differ" in small.fails("stage", "--unpack", archive, small.root / "b", "c", "--evict")
    assert small.labels() == ["a@1", "a@2", "b@1"]


def test_an_archive_evicts_only_if_it_will_fit(small):
    for name in "abcd":
        stage_file(small, name)
    large = saved(small, "large.tar", tar_of({"x": noise(30 * MIB)}))
    assert "not be enough" in small.fails("stage", "--unpack", large, "e", "--evict")
    assert len(small.labels()) == 4
    archive = saved(small, "fits.tar", tar_of({"x": noise(4 * MIB)}))
    assert small.staged("--unpack", archive, "e", "--evict")["evicted"] == ["a@1"]
    with large.open() as file:
        assert "not be enough" in small.fails("stage", "--unpack", "-", "f", "--evict", stdin=file)
    assert len(small.labels()) == 4
    with archive.open() as file:
        assert small.staged("--unpack", "-", "f", "--evict", stdin=file)["evicted"] == ["b@1"]
    assert (small.mount() / "f/x").read_bytes() == noise(4 * MIB)


def stage_from_pipe(site, content, **options):
    with site.spawn("cat", saved(site, "piped.tar", content)).stdout as pipe:
        return site.run("stage", "--unpack", "-", "piped", "--evict", stdin=pipe, **options)


def test_a_pipe_evicts_only_once_it_has_proved_sound_and_will_fit(small):
    for name in "abc":
        stage_file(small, name)
    fits = tar_of({"x": noise(11 * MIB)})
    assert (
        "not be enough" in stage_from_pipe(small, tar_of({"x": noise(30 * MIB)}), status=1).stderr
    )
    assert "cut off" in stage_from_pipe(small, fits[: 10 * MIB], status=1).stderr
    no_room = ["env", "TMPDIR=/dev/null"]
    assert "Set TMPDIR" in stage_from_pipe(small, fits, launcher=no_room, status=1).stderr
    assert small.labels() == ["a@1", "b@1", "c@1"]
    stage_from_pipe(small, fits)
    assert small.labels() == ["c@1", "piped@1"]
    assert (small.mount() / "piped/x").read_bytes() == noise(11 * MIB)


def test_a_pipe_does_not_evict_for_a_blob_that_would_fit_only_in_several_stores(site):
    site.start_cluster(stores=3, capacity="7M")
    for name in "abc":
        stage_file(site, name)
    assert (
        "cut off"
        in stage_from_pipe(site, tar_of({"x": noise(9 * MIB)})[: 9 * MIB], status=1).stderr
    )
    assert site.labels() == ["a@1", "b@1", "c@1"]


def test_a_pipe_that_fits_needs_no_temporary_file(small):
    stage_from_pipe(small, tar_of({"x": noise(9 * MIB)}), launcher=["env", "TMPDIR=/dev/null"])
    assert small.labels() == ["piped@1"]


def test_a_pipe_goes_on_when_its_temporary_file_is_full(small):
    need_root("to mount a small temporary folder")
    for name in "abcd":
        stage_file(small, name)
    script = 'mount -t tmpfs -o size=10M none "$0" && TMPDIR=$0 exec "$@"'
    (small.root / "tmp").mkdir()
    launcher = ["unshare", "--mount", "sh", "-c", script, small.root / "tmp"]
    stage_from_pipe(small, tar_of({"x": noise(13 * MIB)}), launcher=launcher)
    assert small.labels() == ["d@1", "piped@1"]
    assert (small.mount() / "piped/x").read_bytes() == noise(13 * MIB)


@pytest.mark.parametrize("unpacks", [False, True], ids=["files", "archives"])
def test_parts_evict_only_if_all_their_shares_will_fit(small, unpacks):
    def stage_in_parts(name, share, status):
        contents = {f"{number}": noise(share, number) for number in range(3)}
        archives = {f"{key}.tar": tar_of({"x": value}) for key, value in contents.items()}
        write_files(small.root / name, archives if unpacks else contents)
        words = ["stage", small.root / name, name, "--evict", "--unpack-nested", "--part"]
        parts = [small.start(*words, f"{number}/3") for number in range(3)]
        return [small.finish(part, status).stderr for part in parts]

    for name in "abcd":
        stage_file(small, name)
    assert all("not be enough" in message for message in stage_in_parts("large", 8 * MIB, 1))
    assert len(small.labels()) == 4
    stage_in_parts("fits", 3 * MIB, 0)
    assert small.labels() == ["c@1", "d@1", "fits@1"]
    small.run("verify", "fits")


def test_a_small_archive_that_expands_greatly_evicts_only_if_it_will_fit(small):
    for name in "ab":
        stage_file(small, name)

    def stage_zeros(size, **options):
        archive = saved(small, "zeros.tar.gz", gzip.compress(tar_of({"x": bytes(size)})))
        return small.run("stage", "--unpack", archive, "zeros", "--evict", **options)

    assert "not be enough" in stage_zeros(60 * MIB, status=1).stderr
    assert small.labels() == ["a@1", "b@1"]
    stage_zeros(12 * MIB)
    assert small.labels() == ["b@1", "zeros@1"]
    assert (small.mount() / "zeros/x").read_bytes() == bytes(12 * MIB)


def interrupt_a_stage(site):
    (site.root / "cut").mkdir()
    (site.root / "cut/file").write_bytes(noise(12 * MIB))
    with stopped(*site.stores):
        staging = site.start("stage", site.root / "cut", "cut", "--replace")
        wait_until(lambda: site.used_bytes() > 12 * MIB)
        staging.send_signal(signal.SIGINT)
        site.finish(staging, 1)


def test_an_interrupted_stage_gives_way_to_another_that_needs_its_room(small):
    interrupt_a_stage(small)
    stage_file(small, "a", size=12 * MIB)
    assert small.json("ls")["unfinished"] == []


def test_an_interrupted_stage_can_be_removed_without_its_dataset(cluster):
    cluster.run("stage", saved(cluster, "file", b"1"), "cut")
    interrupt_a_stage(cluster)
    assert "--unfinished" in cluster.run("ls").stderr
    cluster.run("rm", "cut", "--unfinished")
    assert (cluster.labels(), cluster.json("ls")["unfinished"]) == (["cut@1"], [])
    assert "no interrupted stage" in cluster.fails("rm", "cut", "--unfinished")


def test_an_interrupted_stage_does_not_hold_up_a_retirement(cluster):
    interrupt_a_stage(cluster)
    cluster.run("retire", cluster.stores[0].id())
    assert cluster.json("ls")["unfinished"] == []


def test_a_version_expires_after_its_last_use_unless_it_is_pinned(cluster):
    for name in ["plain", "unused", "held", "pinned", "briefly", "renewed"]:
        stage_file(cluster, name, *([] if name == "plain" else ["--ttl", "3s"]), size=1)
        if name == "held":
            mount = cluster.mount("--dataset", "held")
        elif name == "renewed":
            assert cluster.staged(cluster.root / name, name, "--ttl", "7d")["unchanged"]
        elif name in ("pinned", "briefly"):
            cluster.run("pin", name, *(["--for", "6s"] if name == "briefly" else []))
    assert "pinned until" in cluster.run("ls", "briefly").stdout
    wait_until(lambda: "briefly@1" not in cluster.labels())
    assert cluster.labels() == ["held@1", "pinned@1", "plain@1", "renewed@1"]
    assert "unpin" in cluster.fails("rm", "pinned")
    released = time.time()
    cluster.run("umount", mount)
    cluster.run("unpin", "pinned")
    wait_until(lambda: cluster.labels() == ["plain@1", "renewed@1"])
    assert time.time() >= released + 3


def test_a_refusal_names_every_host_and_a_dead_client_s_use_lapses(cluster):
    need_root("name a host")
    stage_file(cluster, "a", size=1)
    mounts = []
    for host in ["node-one", "node-two"]:
        launcher = ["unshare", "--uts", "sh", "-c", f'hostname {host} && exec "$@"', "-"]
        cluster.run("mount", cluster.root / host, "--dataset", "a", launcher=launcher)
        mounts.append(cluster.json("stats", cluster.root / host))
    assert "node-one, node-two" in cluster.fails("rm", "a")
    for stats in mounts:
        os.kill(stats["supervisor_pid"], signal.SIGKILL)
    wait_until(lambda: not cluster.json("ls")["datasets"][0]["in_use"])
    cluster.run("rm", "a")


def test_a_removed_version_is_stale_even_where_another_shares_its_blobs(cluster):
    stage_file(cluster, "a")
    (cluster.root / "a/more").touch()
    cluster.stage(cluster.root / "a", "a")
    mount = cluster.mount()
    with (mount / "a@1/file").open("rb", buffering=0) as file:
        cluster.run("rm", "a@1", "--force")
        wait_until(lambda: not (mount / "a@1").exists())
        with pytest.raises(OSError, match=os.strerror(errno.ESTALE)):
            file.read(10)
    assert contents_of(mount / "a") == contents_of(cluster.root / "a")
