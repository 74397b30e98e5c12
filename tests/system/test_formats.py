"""What an earlier release stored opens, whole. tests/formats/README.md describes the samples."""

import json
import os
import shutil
import tarfile
import time
import tomllib

import pytest
from etcd import Member, Service
from harness import MIB, ROOT, need_root, wait_until
from trees import contents_of, describe, describe_restored, describe_volume, digest_of

SAMPLES = sorted((ROOT / "tests/formats").glob("*/cluster.tar.xz"))
CACHES = sorted((ROOT / "tests/formats").glob("*/cache.tar.xz"))
GRANTS = sorted((ROOT / "tests/formats").glob("*/grants.tar.xz"))
LAYERS = sorted((ROOT / "tests/formats").glob("*/layers.tar.xz"))
LOGS = sorted((ROOT / "tests/formats").glob("*/log.tar.xz"))
TARGETS = sorted((ROOT / "tests/formats").glob("*/target.tar.xz"))


def test_there_is_a_sample():
    assert SAMPLES
    assert CACHES
    assert GRANTS
    assert LAYERS
    assert LOGS
    assert TARGETS


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.parent.name)
def test_a_stored_cluster_opens_whole_and_takes_new_data(site, source, sample):
    with tarfile.open(sample) as archive:
        archive.extractall(site.root)
    expected = json.loads(sample.with_name("expected.json").read_text())
    site.start_cluster(stores=2)
    assert site.labels() == list(expected)
    digests = {each["digest"] for each in site.json("ls")["datasets"]}
    assert (digests == {None}) == (sample.parent.name in ("v1", "v2"))
    mount = site.mount()
    for label, tree in expected.items():
        site.run("verify", label)
        found = describe(mount / label)
        assert len(found) == tree["entries"]
        assert digest_of(found) == tree["sha256"]

    (source / "file").write_text("new")
    assert site.stage(source, "awkward", "--replace") == "awkward@4"
    for name in ["awkward", "many"]:
        site.run("rm", name, "--all-versions", "--force")
    for volume in site.json("scratch", "ls")["volumes"]:
        site.run("scratch", "rm", volume["name"], "--force")
    site.wait_until_empty()


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.parent.name)
def test_a_stored_cluster_s_blobs_can_move_and_its_backup_restores(site, sample):
    with tarfile.open(sample) as archive:
        archive.extractall(site.root)
    has_backup = (site.root / "backup").exists()
    if has_backup:
        shutil.rmtree(site.root / "meta")
    site.start_cluster(stores=4, meta=["--restore", site.root / "backup"] if has_backup else [])
    for store in site.stores[:2]:
        site.run("retire", store.id())
        assert store.blobs() == []
    mount = site.mount()
    for label, tree in json.loads(sample.with_name("expected.json").read_text()).items():
        assert digest_of(describe(mount / label)) == tree["sha256"]


@pytest.mark.parametrize("sample", SAMPLES[2:], ids=lambda sample: sample.parent.name)
def test_stored_receipts_and_digests_still_match_the_same_files(site, sample):
    with tarfile.open(sample) as archive:
        archive.extractall(site.root)
    site.start_cluster(stores=2)
    site.run("rm", "awkward@1")
    for listed in site.json("ls")["datasets"]:
        name = listed["name"]
        site.run("get", name, site.root / name)
        staged = site.staged(site.root / name, name, "--replace")
        assert (staged["bytes_sent"], staged["digest"]) == (0, listed["digest"])


@pytest.mark.parametrize("sample", SAMPLES[3:], ids=lambda sample: sample.parent.name)
def test_a_stored_volume_opens_whole_and_its_drain_goes_on(site, sample):
    with tarfile.open(sample) as archive:
        archive.extractall(site.root)
    mount = site.start_cluster(stores=2).mount_volume()
    assert digest_of(describe(mount)) == sample.with_name("volume.sha256").read_text().strip()
    assert os.getxattr(mount / "renamed/two-blobs", "user.note") == b"kept"
    (site.root / "target").mkdir()
    site.run("drain", "vol", cwd=site.root)
    assert contents_of(site.root / "target") == contents_of(mount)


@pytest.mark.parametrize("sample", TARGETS, ids=lambda sample: sample.parent.name)
def test_a_stored_target_restores(site, sample):
    site.finish(site.spawn("tar", "-xpf", sample, "target", cwd=site.root))
    mount = site.start_cluster().volume("--drain-to", site.root / "target", "--restore")
    expected = sample.with_name("restored.sha256").read_text().strip()
    assert digest_of(describe_restored(mount, site.root / "target")) == expected


@pytest.mark.parametrize("sample", TARGETS, ids=lambda sample: sample.parent.name)
def test_a_stored_volume_goes_on_draining_to_its_stored_target(site, sample):
    need_root("restore others' files as theirs")
    site.finish(site.spawn("tar", "-xpf", sample, cwd=site.root))
    mount = site.start_cluster().mount_volume()
    (mount / "step1").rename(mount / "renamed")
    assert site.json("drain", "vol", cwd=site.root)["bytes"] < 10
    restored = site.another_pool().volume("--drain-to", site.root / "target", "--restore")
    found = describe_volume(restored)
    if sample.parent.name == "target-v0":  # Nothing there says that the volume had deleted these.
        del found["step0"], found["step0/weights"]
    assert found == describe_volume(mount)


@pytest.mark.parametrize("is_rewritten", [False, True])
def test_a_newer_file_at_a_target_with_no_record_is_kept_whole(site, is_rewritten):
    site.finish(site.spawn("tar", "-xpf", TARGETS[0], cwd=site.root))
    mount = site.start_cluster().mount_volume()
    if is_rewritten:
        (mount / "step5/weights").write_text("ours")
        time.sleep(0.05)
    (site.root / "target/step5/weights").write_text("theirs")
    site.run("drain", "vol", cwd=site.root)
    assert b"theirs" in contents_of(site.root / "target/step5").values()
    restored = site.another_pool().volume("--drain-to", site.root / "target", "--restore")
    assert (restored / "step5/weights").read_text() == ("ours" if is_rewritten else "theirs")


@pytest.mark.parametrize("sample", CACHES, ids=lambda sample: sample.parent.name)
def test_a_stored_cache_serves_the_cluster_that_filled_it(site, sample):
    with tarfile.open(SAMPLES[0]) as archive:
        archive.extractall(site.root)
    with tarfile.open(sample) as archive:
        archive.extractall(site.root / "cache")
    [root] = (site.root / "cache").iterdir()
    os.chown(root, os.geteuid(), -1)
    root.rename(root.with_name(root.name.replace("uid0", f"uid{os.geteuid()}")))
    site.start_cluster(stores=2)
    mount = site.mount("--cache-dir", site.root / "cache", "--cache-size", "1G")
    for label, tree in json.loads(SAMPLES[0].with_name("expected.json").read_text()).items():
        assert digest_of(describe(mount / label)) == tree["sha256"]
    assert site.json("stats", mount)["bytes_fetched"] == 0


@pytest.mark.parametrize("sample", GRANTS, ids=lambda sample: sample.parent.name)
def test_stored_grants_keep_their_rights_and_the_cluster_its_encryption(site, sample):
    with tarfile.open(sample) as archive:
        archive.extractall(site.root)
    now = tomllib.loads(site.start_cluster().cluster_file.read_text())
    assert now["encrypt"]
    held, revoked = site.root / "held.toml", site.root / "revoked.toml"
    for path in [held, revoked]:
        text = path.read_text()
        path.write_text(text.replace(tomllib.loads(text)["meta"], now["meta"]))
    [grant] = site.json("grant", "--list")["grants"]
    assert (grant["label"], grant["write"], grant["weight"]) == ("held", ["mine"], 3)
    mount = site.mount("--cluster", held)
    assert (os.listdir(mount), (mount / "shared/file").read_text()) == (["shared"], "content")
    site.run("stage", mount / "shared", "mine", "--cluster", held)
    assert "revoked" in site.fails("ls", "--cluster", revoked)


def test_a_stored_index_keeps_its_attributes_and_holes(site):
    with tarfile.open(ROOT / "tests/formats/index-v2/index.tar.xz") as archive:
        archive.extractall(site.root)
    file = site.start_cluster().mount() / "set/file"
    assert (file.read_text(), os.getxattr(file, "user.note")) == ("content", b"kept")
    assert "user:54321:r--\ngroup::---" in site.finish(site.spawn("getfacl", "-n", file)).stdout
    assert file.with_name("hole").read_bytes() == bytes(5 << 20)


@pytest.mark.parametrize("sample", LAYERS, ids=lambda sample: sample.parent.name)
def test_stored_changes_to_a_dataset_and_a_half_loaded_version_open(site, sample):
    with tarfile.open(sample) as archive:
        archive.extractall(site.root)
    mount = site.start_cluster().mount("--writable=changes")
    assert sorted(os.listdir(mount / "many")) == ["changed", "covered", "d"]
    assert (mount / "many/changed").read_text() == "changed!"
    assert (mount / "many/covered").read_text() == "new"
    assert len(os.listdir(mount / "many/d")) == 2600
    assert (mount / "half/loaded").read_text().rstrip() == "loaded"
    assert site.json("ls", "half")["datasets"][0]["on_demand"]["missing_bytes"] == len("lost")


@pytest.mark.parametrize("sample", LOGS, ids=lambda sample: sample.parent.name)
def test_a_stored_standby_takes_over_with_all_that_a_stored_log_has(site, sample):
    with tarfile.open(sample) as archive:
        archive.extractall(site.root)
    etcd = Member.alone(site)
    for key, value in json.loads(sample.with_name("etcd.json").read_text()).items():
        wait_until(lambda key=key, value=value: etcd.put(key, value))
    site.meta = Service(site, "meta", "--etcd", etcd.url)
    site.add_store()
    assert site.labels() == ["alice-set@1", "first@1"]
    assert (site.mount_volume() / "file").read_text() == "in the log"
    assert site.volume_state()["quota_bytes"] == MIB
    [alice] = [each for each in site.json("du")["owners"] if each["label"] == "alice"]
    assert (alice["versions"], alice["space_bytes"]) == (["alice-set@1"], 1 << 30)
    assert alice["used_bytes"] > 0


def test_a_quota_from_before_owners_is_a_ceiling_and_old_data_is_nobody_s(site):
    with tarfile.open(ROOT / "tests/formats/quota-v6/quota.tar.xz") as archive:
        archive.extractall(site.root)
    site.start_cluster()
    site.run("grant", "--write", "*", "--output", site.root / "grant")
    create = ["scratch", "create", "vol", "--cluster", site.root / "grant", "--quota"]
    site.run(*create, "1M")
    site.run(*create, "5M")
    assert "limited it to 5.0 MiB" in site.fails(*create, "6M")
    [old] = [each for each in site.json("du")["owners"] if each["kind"] == "none"]
    assert (old["versions"], old["used_bytes"]) == (["set@1"], site.used_bytes())
