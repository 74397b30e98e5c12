"""Loading a dataset ahead of a job."""

from harness import KIB, MIB, stopped, wait_until
from trees import describe, make_awkward_tree, make_files, noise


def test_after_warming_a_job_reads_from_memory(cluster, source):
    make_awkward_tree(source)
    (source / "large").write_bytes(noise(70 * MIB + 1))
    make_files(source / "many", 3000, 3 * KIB)
    staged = cluster.json("stage", source, "set")
    expected = describe(source)

    def asked_after_warming(mount):
        warmed = cluster.json("warm", mount / "set")
        assert warmed == {"files": staged["files"], "bytes": staged["bytes"], "failures": 0}
        before = cluster.json("stats", mount)
        assert before["bytes_fetched"] < staged["bytes"] * 1.2
        assert describe(mount / "set") == expected
        return cluster.json("stats", mount)["bytes_requested"] - before["bytes_requested"]

    # The kernel is free to drop pages meanwhile, and one that reclaims idle memory now and then
    # drops many. Each try has a new mount, so it gains nothing from the last.
    mounts = (cluster.mount(at=f"mount{number}") for number in range(3))
    assert any(asked_after_warming(mount) < staged["bytes"] / 50 for mount in mounts)


def test_warming_a_subtree_or_a_file_leaves_the_rest(cluster, source):
    make_files(source, 2000, 40 * KIB)
    cluster.stage(source)
    mount = cluster.mount()
    assert "warmed 1 file," in cluster.run("warm", mount / "set/003/001999").stdout
    assert "warmed 500 files," in cluster.run("warm", ".", cwd=mount / "set/001").stdout
    assert 500 * 40 * KIB < cluster.json("stats", mount)["bytes_fetched"] < 800 * 40 * KIB


def test_warming_fills_the_cache_even_with_files_that_are_in_memory(cluster, source):
    make_files(source, 500, 40 * KIB)
    cluster.stage(source)
    options = ["--cache-dir", cluster.root / "cache", "--cache-size", "1G"]
    mount = cluster.mount(*options)
    describe(mount / "set")
    wait_until(lambda: cluster.json("stats", mount)["cache_writing_bytes"] == 0)
    for blob in cluster.root.glob("cache/*/*/*"):
        blob.unlink()
    assert cluster.run("warm", mount).stderr == ""
    cluster.run("umount", mount)
    assert describe(cluster.mount(*options) / "set") == describe(source)
    assert cluster.json("stats", mount)["bytes_fetched"] == 0


def test_warming_says_what_the_cache_did_not_take(cluster, source):
    make_files(source, 100, 40 * KIB)
    cluster.stage(source)
    mount = cluster.mount("--cache-dir", cluster.root / "cache", "--cache-size", "1M")
    assert "did not go into the mount's cache" in cluster.run("warm", mount / "set").stderr


def test_a_damaged_file_is_named_and_the_rest_is_warmed(cluster, source):
    make_files(source, 20, 8 * KIB)
    cluster.stage(source)
    [blob] = cluster.stores[0].blobs()
    with blob.open("r+b") as file:
        file.seek(5000)
        file.write(b"damage")
    mount = cluster.mount()
    message = cluster.fails("warm", mount / "set")
    assert "000/000000" in message
    assert "1 path could not be read" in message
    assert cluster.json("stats", mount)["bytes_fetched"] >= 19 * 8 * KIB


def test_warming_says_that_it_waits_for_a_silent_store_and_then_gives_up(cluster, source):
    make_files(source, 1000, 40 * KIB)
    cluster.stage(source)
    mount = cluster.mount("--timeout", 1)
    with stopped(*cluster.stores):
        message = cluster.fails("warm", mount / "set")
    assert "still waiting" in message
    assert "in a row timed out" in message


def test_a_path_off_a_mount_is_refused(cluster, source):
    assert "not on a StokeFS mount" in cluster.fails("warm", source)
    assert "MOUNTPOINT/NAME" in cluster.fails("warm", cluster.mount() / "absent")
