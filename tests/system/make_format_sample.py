"""Stores a small cluster with the program as built, for tests/formats. Run it as root."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from etcd import Group
from harness import MIB, Site, wait_until
from targets import killer
from trees import (
    RECORD,
    describe,
    describe_restored,
    digest_of,
    make_awkward_tree,
    make_files,
    write_files,
)

TARGET = ["--drain-to", "/proc/self/cwd/target"]  # It is found wherever a sample is unpacked.


def fill(site):
    expected = {}

    def stage(source, *options):
        found = describe(source)
        label = site.stage(source, source.name, *options)
        expected[label] = {"entries": len(found), "sha256": digest_of(found)}

    awkward, many = site.root / "awkward", site.root / "many"
    awkward.mkdir()
    make_awkward_tree(awkward, large=False)
    stage(awkward)
    (awkward / "two-blobs").write_bytes(b"It compresses well.\n" * (MIB // 4))
    stage(awkward)
    site.run("rm", site.stage(awkward, "awkward", "--repack"))
    # A restart turns RocksDB's log into a table file, so that the sample has one of each.
    site.meta.kill()
    site.meta.start()
    make_files(many, 2100, 1)
    stage(many, "--replicas", 2)
    return expected


def fill_volume(site):
    site.run("scratch", "create", "vol", *TARGET, cwd=site.root)
    mount = site.mount_volume()
    site.finish(site.spawn("cp", "-a", site.root / "awkward", mount))
    site.run("drain", "vol", cwd=site.root)
    (mount / "awkward").rename(mount / "renamed")
    with (mount / "renamed/two-blobs").open("r+b") as file:
        os.pwrite(file.fileno(), b"A patch.", 5000)
        os.setxattr(file.fileno(), "user.note", b"kept")
    return digest_of(describe(mount))


def anonymous(member):
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return None if Path(member.name).name.startswith(("LOG", "cluster.toml")) else member


def pack(site, path, names):
    with tarfile.open(path, "w:xz") as archive:
        for name in names:
            archive.add(site.root / name, name, filter=anonymous)


def store_grants(site, folder):
    try:
        site.start_cluster(meta=["--encrypt"])
        (site.root / "file").write_text("content")
        for name in ["shared", "secret"]:
            site.stage(site.root / "file", name)
        for label in ["held", "revoked"]:
            words = ["--read", "shared", "--write", "mine", "--weight", 3, "--expires", "30000d"]
            site.run("grant", *words, "--label", label, "--output", site.root / f"{label}.toml")
        site.run("revoke", site.root / "revoked.toml")
    finally:
        site.close()
    pack(site, folder / "grants.tar.xz", ["held.toml", "revoked.toml", "meta", "store0"])


def store_index(site, folder):
    source = site.root / "source"
    source.mkdir()
    (source / "file").write_text("content")
    subprocess.run(["setfacl", "-m", "u:54321:r,g::-,o::-", source / "file"], check=True)
    os.setxattr(source / "file", "user.note", b"kept")
    with (source / "hole").open("wb") as file:
        file.truncate(5 << 20)
    try:
        site.start_cluster().stage(source)
    finally:
        site.close()
    pack(site, folder / "index.tar.xz", ["meta", "store0"])


def store_large_index(site, folder):
    source = site.root / "many"
    make_files(source, 4200, 1)
    try:
        site.start_cluster().stage(source, "many")
    finally:
        site.close()
    pack(site, folder / "large-index.tar.xz", ["meta", "store0"])
    expected = {"sha256": digest_of(describe(source))}
    (folder / "expected.json").write_text(json.dumps(expected, indent=2) + "\n")


def store_layers(site, folder):
    """An index on the stores, an overlay's volume, and an on-demand version that is half loaded."""
    many, half = site.root / "many", site.root / "half"
    write_files(many, {f"d/{number:04}{'-' * 200}": b"" for number in range(2600)})
    write_files(many, {name: name.encode() for name in ["changed", "covered", "removed"]})
    write_files(half, {"loaded": b"loaded".ljust(4 * MIB), "lost": b"lost"})
    try:
        site.start_cluster().stage(many, "many")
        top = site.mount("--writable=changes") / "many"
        with (top / "changed").open("a") as file:
            file.write("!")
        (top / "d/new").write_text("new")
        (top / "d/new").rename(top / "covered")
        (top / "removed").unlink()
        site.run("umount", top.parent)
        site.stage(half, "half", "--on-demand")
        (half / "lost").unlink()
        site.start("load", "half")
        wait_until(lambda: site.json("ls", "half")["datasets"][0]["on_demand"]["loaded_share"])
    finally:
        site.close()
    pack(site, folder / "layers.tar.xz", ["meta", "store0"])


def store_cluster(site, folder):
    try:
        expected = fill(site.start_cluster(stores=2))
        volume = fill_volume(site)
        site.run("backup", site.root / "backup")
    finally:
        site.close()
    pack(site, folder / "cluster.tar.xz", ["backup", "meta", "store0", "store1"])
    (folder / "expected.json").write_text(json.dumps(expected, indent=2) + "\n")
    (folder / "volume.sha256").write_text(volume + "\n")


def drain_in_rounds(site):
    """Where the program keeps a record, its last round is committed and not finished."""
    site.run("scratch", "create", "vol", *TARGET, cwd=site.root)
    mount = site.mount_volume()
    make_awkward_tree(mount, large=False)
    os.setxattr(mount / "a0", "user.note", b"kept")
    for step in range(6):
        write_files(mount, {f"step{step}/weights": b"%d" % step, "last": b"%d" % step})
        if step == 3:
            shutil.rmtree(mount / "step0")
        site.run("drain", "vol", cwd=site.root)
    record, count = site.root / "target" / RECORD, 0
    write_files(mount, {"step6/weights": b"6", "last": b"6"})
    while record.exists() and not list(record.glob("round-*/record")):
        count += 1
        site.start("drain", "vol", cwd=site.root, launcher=killer(site, "renameat", count)).wait()


def store_target(site, folder):
    archive = folder.resolve() / "target.tar.xz"
    try:
        drain_in_rounds(site.start_cluster())
    finally:
        site.close()
    # Python's tarfile would round the times, by which a record knows its files.
    words = ["tar", "--format=posix", "--numeric-owner", "--exclude=cluster.toml", "-cJf", archive]
    subprocess.run([*words, "meta", "store0", "target"], cwd=site.root, check=True)
    try:
        pool = site.another_pool()
        restored = pool.volume("--drain-to", site.root / "target", "--restore")
        expected = describe_restored(restored, site.root / "target")
    finally:
        site.close()
    (folder / "restored.sha256").write_text(digest_of(expected) + "\n")


def store_log(site, folder):
    """The standby lacks all but the first version, which the log has. The leader is left out."""
    try:
        group = Group(site, 2)
        site.add_store()
        (site.root / "file").write_text("first")
        site.stage(site.root / "file", "first")
        group.standby().process.terminate()
        group.services[1].process.wait()
        words = ["--label", "alice", "--write", "alice-*", "--space", "1G"]
        site.run("grant", *words, "--output", site.root / "grant")
        site.stage(site.root / "file", "alice-set", "--cluster", site.root / "grant")
        (site.volume("--quota", "1M") / "file").write_text("in the log")
        records = json.loads(group.etcd.control("get", "--prefix", "stokefs/", "-w", "json"))["kvs"]
    finally:
        site.close()
    (folder / "etcd.json").write_text(json.dumps({each["key"]: each["value"] for each in records}))
    with tarfile.open(folder / "log.tar.xz", "w:xz") as archive:
        archive.add(site.root / "meta1/db", "meta/db")
        archive.add(site.root / "store0", "store0")


def main(folder):
    folder.mkdir()
    site = Site(Path(tempfile.mkdtemp(prefix="stokefs-sample-", dir="/var/tmp")))
    kinds = {"grants": store_grants, "index": store_index, "target": store_target}
    kinds |= {"large": store_large_index, "layers": store_layers, "log": store_log}
    kinds.get(folder.name.partition("-")[0], store_cluster)(site, folder)
    shutil.rmtree(site.root)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
