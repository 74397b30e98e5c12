"""What a grant's holder can do, and what ends it."""

import os
import time
import tomllib

import pytest
from harness import KIB, MIB, PROGRAM, errno_of, mount_table, stopped, wait_until
from trees import noise


@pytest.fixture
def datasets(cluster, source):
    for number in range(8):
        (source / str(number)).write_bytes(noise(300 * KIB, number))
    for name in ["shared", "secret"]:
        cluster.stage(source, name)


def grant(site, *words, name="grant.toml"):
    """Gives the words that use it."""
    (site.root / name).write_text(site.run("grant", *words).stdout)
    return ["--cluster", site.root / name]


@pytest.mark.usefixtures("datasets")
def test_a_reader_sees_and_reads_only_what_is_granted(cluster):
    held = grant(cluster, "--read", "shared", "later")
    assert tomllib.loads(cluster.cluster_file.read_text())["key"] not in held[1].read_text()
    mount = cluster.mount(*held, "--timeout", 20)
    assert os.listdir(mount) == ["shared"]
    assert (mount / "shared/3").read_bytes() == noise(300 * KIB, 3)
    assert [each["name"] for each in cluster.json("ls", *held)["datasets"]] == ["shared"]
    assert "secret" in cluster.fails("get", *held, "secret", cluster.root / "copy")
    cluster.run("verify", *held, "shared")
    cluster.run("doctor", *held)
    cluster.stage(cluster.root / "source", "later")
    wait_until((mount / "later").exists)
    assert (mount / "later/1").read_bytes() == noise(300 * KIB, 1)


@pytest.mark.usefixtures("datasets")
def test_a_grant_changes_nothing_that_it_may_not_write(cluster, source):
    cluster.run("scratch", "create", "theirs")
    held = grant(cluster, "--read", "shared", "theirs", "--write", "mine")
    refused = [
        ["stage", source, "shared", "--repack"],
        ["stage", source, "other"],
        ["rm", "shared"],
        ["pin", "shared"],
        ["scratch", "create", "other"],
        ["scratch", "create", "theirs", "--quota", "1G"],
        ["scratch", "rm", "theirs"],
        ["grant", "--read", "secret"],
        ["grant", "--list"],
        ["revoke", held[1]],
        ["backup", cluster.root / "backup"],
        ["retire", cluster.stores[0].id()],
        ["store", "--dir", cluster.root / "rogue"],
    ]
    for words in refused:
        assert "grant" in cluster.fails(*words, *held), words
    assert cluster.labels() == ["secret@1", "shared@1"]


def test_a_writer_stages_again_evicts_and_removes_only_its_own(site, source):
    site.start_cluster(capacity="30M")
    held = grant(site, "--write", "mine", "next")
    (source / "file").write_bytes(noise(12 * MIB))
    site.stage(source, "theirs")
    site.stage(source, "mine", *held)
    (source / "more").write_text("more")
    assert site.staged(source, "mine", *held)["bytes_sent"] < MIB
    assert site.staged(source, "next", "--evict", *held)["evicted"] == ["mine@1", "mine@2"]
    site.run("verify", "next", *held)
    site.run("rm", "next", *held)
    assert site.labels() == ["theirs@1"]


def test_a_volume_is_written_drained_or_only_read_as_granted(cluster):
    writer = grant(cluster, "--write", "vol", name="writer.toml")
    reader = grant(cluster, "--read", "vol", name="reader.toml")
    stranger = grant(cluster, "--write", "other", name="stranger.toml")
    cluster.run("scratch", "create", "vol", "--drain-to", cluster.root / "kept", *writer)
    (cluster.mount_volume(*writer) / "file").write_bytes(noise(9 * MIB))
    seen = cluster.mount_volume(*reader, at="seen")
    assert (seen / "file").read_bytes() == noise(9 * MIB)
    assert "ro" in mount_table()[seen]
    cluster.finish(cluster.spawn("flock", "--shared", seen / "file", "sync", seen / "file"))
    assert "grant" in cluster.fails("drain", "vol", *reader)
    assert "grant" in cluster.fails("mount", cluster.root / "no", "--scratch", "vol", *stranger)
    assert cluster.json("scratch", "ls", *stranger)["volumes"] == []
    cluster.run("drain", "vol", *writer)
    assert (cluster.root / "kept/file").read_bytes() == noise(9 * MIB)


@pytest.mark.usefixtures("datasets")
@pytest.mark.parametrize("end", ["revoked", "expired"])
def test_the_stores_shut_out_a_mount_whose_grant_has_ended(cluster, end):
    made = cluster.json(
        "grant", "--read", "shared", "--expires", "6s" if end == "expired" else "9d"
    )
    (cluster.root / "grant.toml").write_text(made["cluster_file"])
    held = ["--cluster", cluster.root / "grant.toml"]
    mount = cluster.mount(*held, "--prefetch", "off", "--dataset", "shared")
    assert [(mount / f"shared/{number}").stat().st_size for number in range(8)] == [300 * KIB] * 8
    assert (mount / "shared/0").read_bytes() == noise(300 * KIB, 0)
    if end == "revoked":
        assert cluster.json("revoke", made["id"][:6])["unaware_stores"] == []
    else:
        time.sleep(max(0, made["expires_unix_s"] + 0.1 - time.time()))  # Their clock is coarse.
    assert errno_of((mount / "shared/1").read_bytes) in ("EACCES", "EIO")
    cluster.meta.kill()
    cluster.meta.start()
    assert end in cluster.fails("ls", *held)
    assert cluster.json("grant", "--list")["grants"] == []


@pytest.mark.usefixtures("datasets")
def test_a_grant_reads_on_while_the_metadata_service_is_away_and_outlasts_its_restart(cluster):
    held = grant(cluster, "--read", "shared", "--weight", 3, "--label", "a team")
    mount = cluster.mount(*held, "--prefetch", "off", "--dataset", "shared", "--timeout", 10)
    assert len(os.listdir(mount / "shared")) == 8
    time.sleep(1.5)
    with stopped(cluster.meta):
        assert (mount / "shared/5").read_bytes() == noise(300 * KIB, 5)
    cluster.meta.kill()
    cluster.meta.start()
    cluster.run("verify", "shared", *held)
    [listed] = cluster.json("grant", "--list")["grants"]
    assert (listed["label"], listed["weight"], listed["expires_unix_s"]) == ("a team", 3, None)


def test_a_store_that_has_not_heard_of_a_revocation_is_named(cluster, source):
    (source / "file").write_text("content")
    cluster.stage(source)
    held = grant(cluster, "--read", "set")
    cluster.run("verify", "set", *held)
    time.sleep(1.5)
    with stopped(*cluster.stores):
        assert "has not heard" in cluster.run("revoke", held[1]).stderr


def test_an_edited_grant_is_no_grant(cluster):
    held = grant(cluster, "--read", "set", "--expires", "1h")
    lines = held[1].read_text().splitlines(keepends=True)
    for dropped in ["expires", "grant"]:
        held[1].write_text("".join(line for line in lines if not line.startswith(dropped)))
        assert "authentication failed" in cluster.fails("ls", *held)


def test_a_key_that_goes_to_a_public_file_is_warned_of(cluster):
    for mask, warns in [("022", True), ("077", False)]:
        script = f"umask {mask}; {PROGRAM} grant --read set --label twice >{cluster.root}/{mask}"
        said = cluster.finish(cluster.spawn("sh", "-c", script)).stderr
        assert ("others can read" in said) == warns
    assert "several grants" in cluster.fails("revoke", "twice")


def test_mistakes_in_granting_are_named(cluster):
    assert "--read or --write" in cluster.run("grant", status=2).stderr
    assert "name" in cluster.run("grant", "--read", "set@1", status=2).stderr
    assert "1 to 1000" in cluster.run("grant", "--read", "set", "--weight", 0, status=2).stderr
    assert "own file" in cluster.fails("grant", "--read", "set", "--output", cluster.cluster_file)
    assert "No such" in cluster.fails("grant", "--read", "set", "--output", "/no/such/file")
    assert "own key" in cluster.fails("revoke", cluster.cluster_file)
    assert "no grant" in cluster.fails("revoke", "abcdef")
    assert cluster.json("grant", "--list")["grants"] == []


@pytest.mark.parametrize("who", ["key", "grant"])
@pytest.mark.parametrize("deletes", [False, True])
def test_agreeing_to_a_target_never_changes_whether_deletions_reach_it(cluster, who, deletes):
    maker = grant(cluster, "--write", "vol")
    other = grant(cluster, "--write", "vol", name="other.toml") if who == "grant" else []
    same, changed = (["--drain-deletes"], []) if deletes else ([], ["--drain-deletes"])
    target = ["vol", "--drain-to", cluster.root / "chosen"]
    create = ["scratch", "create", *target]
    cluster.run(*create, *same, *maker)
    for words in [
        [*create, *changed, *other],
        ["run", "--scratch", *target, *changed, *other, "--", "true"],
    ]:
        assert f"{'add' if deletes else 'leave out'} --drain-deletes" in cluster.fails(*words)
    assert "another user has chosen" in cluster.fails("drain", "vol", *other)
    assert cluster.json(*create, *same, *other)["drain_deletes"] == deletes
    cluster.run(*create, *changed, *other, status=0 if who == "key" else 1)
    assert cluster.volume_state()["drain_deletes"] == (deletes != (who == "key"))
    assert cluster.json(*create, *changed, *maker)["drain_deletes"] != deletes


@pytest.mark.parametrize("who", ["key", "grant"])
def test_another_user_s_target_is_drained_only_by_whoever_has_named_it(cluster, who):
    maker, target = grant(cluster, "--write", "vol"), cluster.root / "chosen"
    other = grant(cluster, "--write", "vol", name="other.toml") if who == "grant" else []
    cluster.run("scratch", "create", "vol", "--drain-to", target, *maker)
    mount = cluster.mount_volume()
    (mount / "file").write_text("1")
    job = ["run", *other, "--scratch", "vol", "--", "touch", cluster.root / "ran"]
    cluster.run("scratch", "create", "vol", "--quota", "1G", *other)
    for words in [["drain", "vol", *other], ["drain", "vol", "--follow", *other], job]:
        assert "scratch create vol --drain-to TARGET" in cluster.fails(*words)
    assert not (target / "file").exists()
    assert not (cluster.root / "ran").exists()
    reader = grant(cluster, "--read", "vol", name="reader.toml")
    cluster.run("run", *reader, "--scratch", "vol", "--", "true")
    cluster.run("drain", "vol", *other, env=cluster.env | {"STOKEFS_ONLY_TARGET": str(target)})
    assert (target / "file").read_text() == "1"

    (mount / "file").write_text("2")
    following = cluster.start("drain", "vol", "--follow", *maker)
    wait_until(lambda: (target / "file").read_text() == "2")
    (mount / "file").write_text("3")
    cluster.run("drain", "vol", *other)
    assert (target / "file").read_text() == "3"
    following.terminate()
    cluster.finish(following)

    cluster.run("run", *other, "--scratch", "vol", "--drain-to", target, "--", "true")
    cluster.meta.kill()
    cluster.meta.start()
    (mount / "file").write_text("4")
    cluster.run("drain", "vol", *other)
    assert (target / "file").read_text() == "4"


def test_a_drainer_can_be_kept_from_a_target_that_a_writer_has_chosen(cluster):
    allowed, chosen = cluster.root / "allowed", cluster.root / "chosen"
    (cluster.volume("--drain-to", chosen) / "file").write_text("data")
    confined = {"env": cluster.env | {"STOKEFS_ONLY_TARGET": f"{allowed}/"}}
    assert "allows only" in cluster.fails("drain", "vol", **confined)
    assert not (chosen / "file").exists()
    (cluster.volume("--drain-to", allowed, name="good") / "file").write_text("data")
    cluster.run("drain", "good", **confined)
    assert (allowed / "file").read_text() == "data"
