"""What keeps one grant's holder from hurting another."""

import json
import os
import signal

import pytest
from harness import KIB, MIB, errno_of, wait_until
from trees import describe, make_files, noise


def tenant(site, label, *options):
    """Gives the words that use a grant for all names that begin with its label."""
    file = site.root / f"{label}.toml"
    site.run("grant", "--write", f"{label}-*", "--label", label, *options, "--output", file)
    return ["--cluster", file]


def volume_of(site, held, name, *options):
    site.run("scratch", "create", name, *held, *options)
    return site.mount_volume(*held, at=name, name=name)


def file_of(site, size, seed=0):
    path = site.root / f"file-{size}-{seed}"
    path.write_bytes(noise(size, seed))
    return path


def usage(site, *held):
    return {each["label"] or each["kind"]: each for each in site.json("du", *held)["owners"]}


def fill(volume, size):
    """Gives the error that ends it."""
    for number in range(10_000):
        if error := errno_of((volume / str(number)).write_bytes, noise(size)):
            return error
    return None


def test_a_grant_cannot_lift_the_operator_s_quota_in_any_way(cluster):
    alice = tenant(cluster, "alice")
    create = ["scratch", "create", "alice-ckpt"]
    cluster.run(*create, "--quota", "10M")
    for quota in ["1T", "none"]:
        assert "limited it to 10.0 MiB" in cluster.fails(*create, *alice, "--quota", quota)
    assert cluster.json(*create, *alice, "--quota", "5M")["quota_bytes"] == 5 * MIB
    assert cluster.json(*create, *alice, "--quota", "10M")["quota_bytes"] == 10 * MIB
    cluster.run("scratch", "rm", "alice-ckpt", *alice)
    cluster.meta.kill()
    cluster.meta.start()
    cluster.wait_for_stores()
    assert cluster.json(*create, *alice)["quota_bytes"] == 10 * MIB
    cluster.run(*create, "--quota", "none")
    assert cluster.json(*create, *alice, "--quota", "1T")["quota_bytes"] == 1 << 40
    assert cluster.json(*create, *alice, "--quota", "none")["quota_bytes"] is None


def test_space_bounds_datasets_and_volumes_together_until_the_key_raises_it(cluster):
    alice = tenant(cluster, "alice", "--space", "20M")
    cluster.stage(file_of(cluster, 12 * MIB), "alice-one", *alice)
    more = ["stage", file_of(cluster, 12 * MIB, 1), "alice-two", *alice]
    assert "the grant may hold 20.0 MiB" in cluster.fails(*more)
    with file_of(cluster, 30 * MIB).open("rb") as piped:
        archive = cluster.spawn("tar", "-C", cluster.root, "-c", os.path.basename(piped.name))
        words = ["stage", "--unpack", "-", "alice-piped", *alice]
        assert "the grant may hold 20.0 MiB" in cluster.fails(*words, stdin=archive.stdout)
    volume = volume_of(cluster, alice, "alice-ckpt")
    assert fill(volume, MIB) == "EDQUOT"
    assert 18 * MIB < usage(cluster)["alice"]["used_bytes"] <= 20 * MIB
    (volume / "0").unlink()
    (volume / "1").unlink()
    (volume / "again").write_bytes(noise(MIB))

    assert "grant" in cluster.fails("grant", "--update", "alice", "--space", "1T", *alice)
    assert cluster.json("grant", "--write", "x", "--label", "alice ")["space_bytes"] == 20 * MIB
    updated = cluster.json("grant", "--update", "alice", "--space", "40M")["grants"]
    assert [each["space_bytes"] for each in updated] == [40 * MIB] * 2
    assert "give a unit" in cluster.run("grant", "--write", "x", "--space", 2, status=2).stderr
    cluster.run(*more)
    cluster.run("grant", "--update", "alice", "--label", "bob", status=2)


def test_small_files_and_copies_count_and_a_new_grant_keeps_the_owner(site):
    site.start_cluster(stores=2)
    alice = tenant(site, "alice", "--space", "3M")
    assert "grant may hold" in site.fails(
        "stage", file_of(site, 2 * MIB), "alice-set", "--replicas", 2, *alice
    )
    site.run("scratch", "create", "alice-small")
    assert fill(site.mount_volume(*alice, name="alice-small"), 30 * KIB) == "EDQUOT"
    assert site.volume_state("alice-small")["used_bytes"] <= 3 * MIB

    bob = tenant(site, "bob", "--space", "3M")
    site.stage(file_of(site, 2 * MIB), "bob-one", *bob)
    site.run("revoke", "bob")
    assert (usage(site)["bob"]["kind"], usage(site)["bob"]["versions"]) == ("ended", ["bob-one@1"])
    bob = tenant(site, "bob")
    assert "holds 2.0 MiB" in site.fails("stage", file_of(site, 2 * MIB, 1), "bob-two", *bob)


@pytest.mark.parametrize("greed", ["volume", "stages"])
def test_with_no_limits_one_tenant_cannot_take_the_last_room(site, greed):
    site.start_cluster(capacity="300M")
    alice, bob = tenant(site, "alice"), tenant(site, "bob")
    site.stage(file_of(site, 10 * MIB), "bob-set", *bob)
    if greed == "volume":
        assert fill(volume_of(site, alice, "alice-ckpt"), 4 * MIB) == "ENOSPC"
    else:
        site.stage(file_of(site, 240 * MIB), "alice-one", *alice)
        refusal = site.fails("stage", file_of(site, 30 * MIB), "alice-two", *alice)
        assert "kept for other users" in refusal
    assert usage(site)["alice"]["used_bytes"] > 240 * MIB
    (volume_of(site, bob, "bob-ckpt") / "checkpoint").write_bytes(noise(16 * MIB))


def test_eviction_takes_only_the_caller_s_own(site):
    site.start_cluster(capacity="100M", store=["--max-bandwidth", "20M"])
    alice, bob = (tenant(site, name, "--write", "team-*") for name in ["alice", "bob"])
    site.stage(file_of(site, 20 * MIB), "team-bobs", *bob)
    interrupted = site.start("stage", file_of(site, 40 * MIB), "team-half", *bob)
    wait_until(
        lambda: usage(site)["bob"]["used_bytes"] > 45 * MIB and len(site.stores[0].blobs()) > 6
    )
    interrupted.send_signal(signal.SIGINT)
    interrupted.wait()
    before = usage(site)["bob"]
    assert before["stages"] == ["team-half"]
    site.stage(file_of(site, 10 * MIB), "team-alices", *alice)

    large = ["stage", file_of(site, 60 * MIB), "team-large", "--evict"]
    assert "of your own" in site.fails(*large, *alice)
    assert usage(site)["bob"] == before
    site.run(*large)
    assert usage(site)["bob"]["stages"] == []


def test_a_grant_at_its_limit_evicts_its_own_versions_and_what_it_has_loaded(cluster, source):
    alice = tenant(cluster, "alice", "--space", "30M")
    cluster.stage(file_of(cluster, 20 * MIB), "alice-old", *alice)
    cluster.stage(file_of(cluster, 20 * MIB, 1), "alice-new", "--evict", *alice)
    assert cluster.labels() == ["alice-new@1"]
    cluster.run("rm", "alice-new", *alice)

    make_files(source, 60, MIB)
    cluster.stage(source, "alice-lazy", "--on-demand", *alice)
    cluster.start("load", "alice-lazy", *alice)
    assert describe(cluster.mount(*alice) / "alice-lazy") == describe(source)
    assert 10 * MIB < usage(cluster)["alice"]["used_bytes"] <= 30 * MIB
    (volume_of(cluster, alice, "alice-ckpt") / "checkpoint").write_bytes(noise(25 * MIB))


def test_a_prefix_covers_names_that_come_later_and_no_others(cluster, source):
    make_files(source, 5, 300 * KIB)
    alice = tenant(cluster, "alice", "--read", "public-*")
    mount = cluster.mount(*alice)
    for name in ["alice-set", "public-set", "alicia", "alice"]:
        cluster.stage(source, name)
    wait_until(lambda: sorted(os.listdir(mount)) == ["alice-set", "public-set"])
    cluster.meta.kill()
    cluster.meta.start()
    for name in ["alice-set", "public-set"]:
        assert describe(mount / name) == describe(source)
    (source / "more").write_text("more")
    assert cluster.stage(source, "alice-set", *alice) == "alice-set@2"
    for name in ["public-set", "alicia", "bob-set"]:
        assert "does not allow" in cluster.fails("stage", source, name, *alice)
    (volume_of(cluster, alice, "alice-vol") / "file").write_bytes(noise(MIB))
    assert (cluster.mount_volume(*alice, name="alice-vol") / "file").read_bytes() == noise(MIB)
    assert "alice-*" in cluster.run("grant", "--read", "a*b", status=2).stderr


def test_du_and_top_show_who_it_is_and_a_grant_sees_only_itself(site):
    site.start_cluster(store=["--max-bandwidth", "4M"])
    alice, _ = tenant(site, "alice", "--space", "1G"), tenant(site, "bob")
    site.stage(file_of(site, MIB), "own")
    staging = site.start("stage", file_of(site, 12 * MIB), "alice-set", *alice)
    top = site.start("top", "--json", "--interval", 0.3)
    assert any(job["label"] == "alice" for view in top.stdout for job in json.loads(view)["jobs"])
    site.finish(staging)
    owners = usage(site)
    assert list(owners) == ["alice", "key", "bob"]
    assert sum(each["used_bytes"] for each in owners.values()) == site.used_bytes()
    assert (owners["alice"]["versions"], owners["alice"]["space_bytes"]) == (
        ["alice-set@1"],
        1 << 30,
    )
    assert list(usage(site, *alice)) == ["alice"]
    assert "alice-set@1" in site.run("du", "--names").stdout


def test_the_room_that_is_kept_back_is_of_use_for_two_copies_on_unequal_stores(site):
    site.start_cluster(capacity="250M").add_store("1G")
    alice, bob = tenant(site, "alice"), tenant(site, "bob")
    assert fill(volume_of(site, alice, "alice-ckpt", "--replicas", 2), 4 * MIB) == "ENOSPC"
    (volume_of(site, bob, "bob-ckpt", "--replicas", 2) / "checkpoint").write_bytes(noise(16 * MIB))


def test_a_stage_that_cannot_fit_costs_nobody_what_was_loaded_on_demand(site, source):
    make_files(source, 20, MIB)
    site.start_cluster(capacity="20M").stage(source, "lazy", "--on-demand")
    site.start("load", "lazy")
    wait_until(lambda: site.used_bytes() > 10 * MIB)
    loaded = site.stores[0].blob_names()
    site.fails("stage", file_of(site, 30 * MIB), "alice-set", "--evict", *tenant(site, "alice"))
    assert site.used_bytes() > 10 * MIB
    assert loaded <= site.stores[0].blob_names()
