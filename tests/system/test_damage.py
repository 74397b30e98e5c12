"""Damage on a store gives errors that name the files, and never wrong bytes."""

import errno
import os
import signal
import subprocess
import sys
import time

import pytest
from disks import HEADER, SEALED_BLOCK, flip
from harness import KIB, MIB, wait_until
from trees import make_files, noise


def blob_and_offset(store, marker):
    [found] = [(b, b.read_bytes().find(marker)) for b in store.blobs() if marker in b.read_bytes()]
    return found


def unreadable_files(mounted, contents):
    """Reads every file, each of which must be right or give EIO."""
    failed = {}
    for name, content in contents.items():
        try:
            assert (mounted / name).read_bytes() == content
        except OSError as error:
            failed[name] = error.errno
    assert set(failed.values()) <= {errno.EIO}
    return sorted(failed)


def named_by_verify(cluster):
    return [each["path"] for each in cluster.json("verify", "set", status=1)["damaged"]]


def test_a_flipped_bit_fails_just_the_file_that_it_is_in(cluster, source):
    contents = make_files(source, 1500, 4 * KIB)
    os.link(source / "001/000700", source / "002/link")
    contents["002/link"] = contents["001/000700"]
    cluster.stage(source)
    assert cluster.json("verify", "set")["damaged"] == []
    for name in ["001/000700", "002/001400"]:
        flip(*blob_and_offset(cluster.stores[0], contents[name][100:132]))

    damaged = ["001/000700", "002/001400", "002/link"]
    assert unreadable_files(cluster.mount() / "set", contents) == damaged
    assert named_by_verify(cluster) == damaged
    assert '"002/001400"' in cluster.run("verify", "set", status=1).stdout
    wait_until(lambda: '"set@1/002/001400"' in cluster.mount_log.read_text())
    assert "checksum" in cluster.mount_log.read_text()


def test_damage_in_a_large_file_is_no_early_end_by_any_way_of_reading(cluster, source):
    content = noise(9 * MIB)
    (source / "large").write_bytes(content)
    cluster.stage(source)
    flip(*blob_and_offset(cluster.stores[0], content[5 * MIB : 5 * MIB + 32]))
    large = cluster.mount() / "set/large"

    for command in [["cat", large], ["dd", f"if={large}", "iflag=direct", "bs=1M"]]:
        done = cluster.finish(cluster.spawn(*command, stdout=subprocess.DEVNULL), status=1)
        assert os.strerror(errno.EIO) in done.stderr
    script = "import mmap, sys; mmap.mmap(0, 0, prot=mmap.PROT_READ)[:]"
    with large.open("rb", buffering=0) as file:
        cluster.finish(cluster.spawn(sys.executable, "-c", script, stdin=file), -signal.SIGBUS)
        assert os.pread(file.fileno(), 4096, 5 * MIB - 4096) == content[5 * MIB - 4096 : 5 * MIB]
        assert os.pread(file.fileno(), MIB, 6 * MIB) == content[6 * MIB : 7 * MIB]

    assert "large" in cluster.fails("get", "set", cluster.root / "copy")
    assert not (cluster.root / "copy/large").exists()


def swap_with_other(blob, other):
    blob.write_bytes(blob.read_bytes()[:HEADER] + other.read_bytes()[HEADER:])


@pytest.mark.parametrize(
    ("harm", "lost"),
    [
        (lambda blob, _: blob.unlink(), 1024),
        (lambda blob, _: os.truncate(blob, HEADER + 1000 * SEALED_BLOCK + 7), 24),
        (lambda blob, _: os.truncate(blob, 0), 1024),
        (lambda blob, _: flip(blob, 20), 1024),
        (lambda blob, _: flip(blob, HEADER + SEALED_BLOCK - 1), 1),
        (lambda blob, other: blob.write_bytes(other.read_bytes()), 1024),
        (swap_with_other, 1024),
    ],
    ids=["deleted", "cut", "emptied", "header", "checksum", "other-blob", "other-blocks"],
)
def test_the_mount_and_verify_agree_on_what_is_lost(cluster, source, harm, lost):
    contents = make_files(source, 2048, 4 * KIB)
    cluster.stage(source)
    cluster.run("verify", "set")
    time.sleep(0.02)
    harm(*cluster.stores[0].blobs())
    damaged = named_by_verify(cluster)
    assert len(damaged) == lost
    assert unreadable_files(cluster.mount() / "set", contents) == damaged


def test_doctor_fails_a_store_that_has_lost_all_it_held(cluster, source):
    (source / "file").write_text("content")
    cluster.stage(source)
    cluster.stores[0].blobs()[0].unlink()
    assert "stokefs verify" in cluster.run("doctor", status=1).stdout
