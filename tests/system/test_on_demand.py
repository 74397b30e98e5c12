"""stage --on-demand, and the loaders that bring its data."""

import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import KIB, MIB, errno_of, wait_until
from s3 import KEYS, Server, proxy
from swarm import Swarm, by_read
from trees import describe, make_awkward_tree, make_files, noise, write_files

SIZE = 100 * KIB


def on_demand(site, source, name="set", *options):
    return site.stage(source, name, "--on-demand", *options)


def state(site, name="set"):
    return site.json("ls", name)["datasets"][-1]["on_demand"]


def start_loader(site, name="set", *options):
    return site.start("load", name, *options)


def stop(site, loader):
    loader.send_signal(signal.SIGTERM)
    return site.finish(loader)


def read_all(top, contents, seed=1):
    order = random.Random(seed).sample(sorted(contents), len(contents))
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(lambda name: by_read(top / name) == contents[name], order))


def settle(site, name="set"):
    """Waits until the pool takes no more of it, and gives the share that it has."""
    wait_until(lambda: not state(site, name)["has_room"])
    time.sleep(1)
    return state(site, name)["loaded_share"]


@pytest.fixture
def tight(site, source):
    """A dataset of three times the pool, and its loader."""
    contents = make_files(source, 1500, SIZE)
    on_demand(site.start_cluster(capacity="50M"), source)
    return contents, start_loader(site)


def test_it_is_listed_at_once_read_through_a_loader_and_then_needs_no_source(cluster, source):
    make_awkward_tree(source)
    expected = describe(source)
    staged = cluster.json("stage", "--on-demand", source, "set")
    assert (staged["on_demand"], staged["bytes_sent"], cluster.used_bytes()) == (True, 0, 0)
    assert "0% loaded, no loader" in cluster.run("ls").stdout
    assert "0% loaded" in cluster.run("top", "--count", 1, "--interval", 0.1).stdout
    assert cluster.json("stage", "--on-demand", source, "set")["unchanged"]

    loader = start_loader(cluster)
    assert describe(cluster.mount() / "set") == expected
    assert "All of set@1 is in the pool" in cluster.finish(loader).stdout
    assert state(cluster) is None
    assert cluster.json("stage", source, "set")["unchanged"]
    source.rename(cluster.root / "gone")
    cluster.meta.kill()
    cluster.meta.start()
    cluster.run("verify", "set")
    assert describe(cluster.mount(at="again") / "set") == expected
    cluster.run("rm", "--force", "set")
    cluster.wait_until_empty()


def test_a_read_waits_for_a_loader_and_says_so(cluster, source):
    (source / "file").write_text("content")
    on_demand(cluster, source / "file")
    log = cluster.root / "waits.log"
    assert errno_of(by_read, cluster.mount("--timeout", 1, at="hasty") / "set/file") == "EIO"
    reader = cluster.spawn("cat", cluster.mount("--log", log) / "set/file")
    wait_until(lambda: "no loader is running" in log.read_text())
    assert "stokefs load set@1" in cluster.run("ls").stderr
    cluster.run("load", "set")
    assert cluster.finish(reader).stdout == "content"


def test_run_starts_a_loader_for_its_own_user_s_datasets_only(cluster, source):
    (source / "file").write_text("content")
    script = ["--", "sh", "-c", 'cat "$STOKEFS_MOUNT/$0/file"']
    words = ["--stage-option", "on-demand", "--stage", f"set={source}"]
    assert cluster.run("run", *words, *script, "set").stdout == "content"

    grant = cluster.root / "grant"
    cluster.run("grant", "--write", "theirs", "--output", grant)
    on_demand(cluster, source, "theirs", "--cluster", grant)
    ran = cluster.run("run", "--dataset", "theirs", "--", "sleep", 1)
    assert "someone else has staged theirs@1" in ran.stderr
    assert state(cluster, "theirs")["loaded_share"] == 0
    ran = cluster.run("run", "--cluster", grant, "--dataset", "theirs", *script, "theirs")
    assert ran.stdout == "content"


def test_a_file_that_has_changed_gives_eio_and_is_named_and_its_neighbours_read(cluster, source):
    contents = make_files(source, 50, 1000) | {"large": noise(9 * MIB)}
    write_files(source, contents)
    on_demand(cluster, source)
    write_files(source, {"000/000007": noise(1000, 99), "large": noise(9 * MIB, 99)})
    (source / "000/000008").unlink()
    start_loader(cluster)
    log = cluster.root / "reads.log"
    top = cluster.mount("--log", log) / "set"
    changed = ["000/000007", "000/000008", "large"]
    for name in changed:
        assert errno_of(by_read, top / name) == "EIO"
        del contents[name]
    read_all(top, contents)
    wait_until(lambda: [each["path"] for each in state(cluster)["unreadable"]] == changed)
    assert "set@1/000/000007" in cluster.run("ls").stderr
    assert f'"{source}/000/000007" has changed or gone since it was listed' in log.read_text()
    assert "unreadable files" in cluster.run("ls").stdout
    assert "has 3 unreadable files" in cluster.fails("verify", "set")
    assert "The copy is incomplete" in cluster.fails("get", "set", cluster.root / "copy")


def test_a_dataset_larger_than_the_pool_keeps_its_part_through_shuffled_epochs(site, tight):
    contents, _ = tight
    assert 0.25 < settle(site) < 0.34
    kept = site.stores[0].blob_names()
    for epoch in range(2):
        read_all(site.mount(at=f"epoch{epoch}") / "set", contents, epoch)
    assert site.stores[0].blob_names() == kept
    assert "pool full" in site.run("ls").stdout
    assert site.health() == "ok"


@pytest.mark.parametrize("writer", ["stage", "volume"])
def test_what_can_be_fetched_again_makes_room_unless_it_is_pinned(site, tight, writer):
    contents, _ = tight
    before = settle(site)
    top = site.mount() / "set"
    read_all(top, dict(list(contents.items())[::20]))
    other = site.root / "other"
    other.write_bytes(noise(30 * MIB))
    volume = site.volume()

    def write():
        if writer == "volume":
            return errno_of((volume / "file").write_bytes, other.read_bytes())
        return site.start("stage", other, "other").wait() and "ENOSPC"

    site.run("pin", "set")
    assert write() == "ENOSPC"
    assert state(site)["loaded_share"] == before
    site.run("unpin", "set")
    wait_until(lambda: not write())
    assert state(site)["loaded_share"] < before / 2
    read_all(top, contents)


def test_evicted_blobs_come_back_once_there_is_room(site, tight):
    contents, loader = tight
    settle(site)
    (site.root / "other").write_bytes(noise(30 * MIB))
    site.stage(site.root / "other", "other")
    site.run("rm", "other")
    site.add_store("200M")
    site.meta.kill()  # It would else leave the room to others for a while.
    site.meta.start()
    site.finish(loader)
    read_all(site.mount() / "set", contents)
    site.run("verify", "set")


def test_reads_wait_while_the_source_is_away(site, source, tight):
    contents, loader = tight
    write_files(site.root / "copy", contents)
    settle(site)
    stop(site, loader)  # It may have read all of the source ahead.
    start_loader(site)
    wait_until(lambda: state(site)["loaders"])
    source.rename(site.root / "away")
    source.mkdir()
    reader = site.spawn("diff", "-r", site.mount() / "set", site.root / "copy")
    wait_until(lambda: state(site)["source_error"])
    assert "cannot reach the source" in site.run("ls").stderr
    assert (reader.poll(), state(site)["unreadable"]) == (None, [])
    (site.root / "away").rename(source)
    site.finish(reader)


def test_another_loader_takes_over_from_a_killed_one(site, tight):
    contents, first = tight
    start_loader(site)
    wait_until(lambda: len(state(site)["loaders"]) == 2)
    top = site.mount() / "set"
    with ThreadPoolExecutor() as pool:
        epoch = pool.submit(read_all, top, contents)
        time.sleep(0.1)
        first.kill()
        epoch.result()


def test_a_store_that_is_down_is_made_up_for_from_the_source(site, tight):
    contents, _ = tight
    settle(site)
    site.stores[0].kill()
    read_all(site.mount() / "set", contents)


def test_staging_again_shares_what_has_been_loaded(cluster, source):
    contents = make_files(source, 200, SIZE)
    on_demand(cluster, source)
    assert cluster.json("stage", source, "set")["bytes_sent"] == 200 * SIZE
    write_files(source, {"new": b"new"})
    assert on_demand(cluster, source) == "set@3"
    assert state(cluster)["missing_bytes"] == 3
    for label in ["set@1", "set@2"]:
        cluster.run("rm", label)
    cluster.run("load", "set")
    read_all(cluster.mount() / "set", contents | {"new": b"new"})


def test_a_grant_to_read_gets_data_from_the_loader_until_it_is_revoked(site, source):
    contents = make_files(source, 200, SIZE)
    on_demand(site.start_cluster(capacity="4M", meta=["--encrypt"]), source)
    start_loader(site)
    grant = site.root / "grant"
    site.run("grant", "--read", "set", "--output", grant)
    assert "does not allow changing" in site.fails("load", "set", "--cluster", grant)
    top = site.mount("--cluster", grant, "--timeout", 5) / "set"
    assert by_read(top / "000/000000") == contents["000/000000"]
    site.run("revoke", grant)
    time.sleep(2)
    assert errno_of(by_read, top / "000/000001") is not None


def test_another_grant_s_source_is_read_only_by_whoever_names_it(cluster, source):
    contents = make_files(source, 3, SIZE)
    stager, other = cluster.root / "stager.toml", cluster.root / "other.toml"
    for grant in [stager, other]:
        cluster.run("grant", "--write", "set", "--output", grant)
    cluster.run("stage", "--on-demand", source, "set", "--cluster", stager)
    for words in [[], ["--cluster", other], ["--source", source.parent]]:
        assert f'chosen "{source}" as its source' in cluster.fails("load", "set", *words)
    assert "is in the pool" in cluster.run("load", "set", "--source", source).stdout
    assert by_read(cluster.mount() / "set/000/000000") == contents["000/000000"]


def test_what_needs_the_files_bytes_is_refused(cluster, source):
    for option in ["--unpack", "--checksum", "--dry-run"]:
        refusal = cluster.run("stage", "--on-demand", option, source, "set", status=2).stderr
        assert "--on-demand reads no file" in refusal


@pytest.fixture
def bucket(site, tmp_path):
    """Gives the server, and a function that puts objects under s3://bucket/set."""
    server = Server(tmp_path)
    site.cleanups.append(server.stop)
    server.wait()
    server.client.create_bucket(Bucket="bucket")
    site.env |= KEYS | {"HOME": str(site.root), "AWS_REGION": "eu-north-1"}

    def put(contents):
        for name, data in contents.items():
            server.client.put_object(Bucket="bucket", Key=f"set/{name}", Body=data)

    return server, put


def test_two_loaders_fetch_each_object_once_for_four_nodes(site, bucket):
    server, put = bucket
    contents = {f"{number:03}": noise(SIZE, number) for number in range(160)}
    put(contents)
    fetched = []

    def count(request, ask):
        fetched.extend([request.path] if "/set/" in request.path else [])
        return ask()

    with proxy(server, count) as url:
        on_demand(site.start_cluster(capacity="4M"), "s3://bucket/set", "set", "--endpoint", url)
        loaders = [start_loader(site) for _ in range(2)]
        wait_until(lambda: len(state(site)["loaders"]) == 2)
        time.sleep(1)
        Swarm.mounted(site, 4).at_once(lambda mount: read_all(mount / "set", contents, str(mount)))
        site.add_store()
        for loader in loaders:
            site.finish(loader)
    assert len(fetched) == len(contents)


def test_an_object_that_differs_from_what_was_read_gives_eio_whatever_its_etag(site, bucket):
    server, put = bucket
    first = noise(2 * MIB)  # The pool has no room for it.
    put({"file": first})
    lies = []

    def alter(request, ask):
        status, headers, body = ask()
        return status, headers, body[::-1] if lies and body == first else body

    with proxy(server, alter) as url:
        site.start_cluster(capacity="1M")
        on_demand(site, "s3://bucket/set/file", "set", "--endpoint", url)
        loader = start_loader(site)
        assert by_read(site.mount(at="one") / "set/file") == first
        stop(site, loader)
        lies.append(True)
        start_loader(site)
        assert errno_of(by_read, site.mount(at="other") / "set/file") == "EIO"
        wait_until(lambda: "since it was first read" in site.run("ls").stderr)


def test_what_a_dead_store_had_is_loaded_again_before_the_version_is_complete(site, tight):
    contents, loader = tight
    settle(site)
    site.stores[0].kill()
    wait_until(lambda: site.stores[0].status()["state"] == "down")
    site.add_store()
    site.finish(loader)
    read_all(site.mount() / "set", contents)


def test_a_read_says_that_its_loader_has_gone(site, tight):
    contents, loader = tight
    settle(site)
    log = site.root / "waits.log"
    top = site.mount("--log", log) / "set"
    *_, before_last, last = sorted(contents)
    by_read(top / last)
    stop(site, loader)
    reader = site.spawn("cmp", top / before_last, site.root / "source" / before_last)
    wait_until(lambda: "no loader is running" in log.read_text())
    start_loader(site)
    site.finish(reader)


def test_a_second_on_demand_version_leaves_all_of_the_pool_evictable(site, source, tight):
    settle(site)
    (source / "new").write_text("new")
    assert on_demand(site, source) == "set@2"
    (site.root / "other").write_bytes(noise(40 * MIB))
    site.stage(site.root / "other", "other")


def test_a_loader_keeps_no_more_than_its_memory_holds(site, source):
    contents = make_files(source, 1500, SIZE)
    on_demand(site.start_cluster(capacity="50M"), source)
    loader = start_loader(site, "set", "--memory", "32M")
    settle(site)

    def bytes_read():
        return int(Path(f"/proc/{loader.pid}/io").read_text().split()[1])

    read_all(site.mount() / "set", contents)
    before = bytes_read()
    read_all(site.mount(at="again") / "set", contents, seed=2)
    assert bytes_read() - before > 50 * MIB


def test_a_full_pool_keeps_its_part_when_the_last_loader_leaves(site, tight):
    _, loader = tight
    share = settle(site)
    stop(site, loader)
    assert state(site)["loaded_share"] >= share > 0
