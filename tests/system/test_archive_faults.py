"""A bad archive is refused by name, and nothing is published."""

import subprocess
import zipfile

import pytest
from archives import flipped, folder, hard_link, member, saved, symlink, tar_of, zip_of
from harness import GIB, MIB
from trees import noise

CONTENTS = {"first": noise(300_000), "second": noise(300_001), "third": noise(5 * MIB)}
TAR = tar_of(CONTENTS)
SECOND = 512 + 300_032  # Where its header is.
END = SECOND + 512 + 300_032 + 512 + 5 * MIB


def refusal(cluster, name, content, *options):
    message = cluster.fails("stage", "--unpack", saved(cluster, name, content), "set", *options)
    assert name in message
    listed = cluster.json("ls")
    assert listed["datasets"] == listed["unfinished"] == []
    return message


def test_a_tar_that_is_cut_anywhere_is_refused(cluster):
    for length, named in [
        (0, "empty"),
        (100, "start"),
        (512, "first"),
        (1000, "first"),
        (SECOND, "first"),
        (SECOND + 100, "first"),
        (END - 1, "third"),
        (END, "end marker"),
        (END + 512, "end marker"),
    ]:
        assert named in refusal(cluster, "cut.tar", TAR[:length])
        refusal(cluster, "cut.tar", TAR[:length], "--exclude", "*i*")
    cluster.wait_until_empty()


def test_a_tar_with_a_damaged_or_blank_header_is_refused(cluster):
    assert "first" in refusal(cluster, "bad.tar", flipped(TAR, SECOND + 2))
    blank = TAR[:SECOND] + bytes(1024) + TAR[SECOND + 1024 :]
    assert "end marker" in refusal(cluster, "blank.tar", blank)
    assert "joined" in refusal(cluster, "joined.tar", TAR + TAR)
    assert "not a tar, a zip or a 7z" in refusal(cluster, "page.tar.gz", b"<html>" * 200)


@pytest.mark.parametrize("program", ["gzip", "zstd", "xz", "bzip2", "lz4", "lzip"])
def test_a_compressed_tar_with_a_flipped_byte_or_no_end_is_refused(cluster, program):
    plain = tar_of({"first": noise(300_000), "second": noise(300_001)})
    packed = subprocess.run([program], input=plain, capture_output=True, check=True).stdout
    for bad in [
        flipped(packed, 400_000),
        flipped(packed, -3),
        packed[:-1],
        packed[:400_000],
        packed + b"a,table\n" * 9,
    ]:
        assert "cut off or damaged" in refusal(cluster, "bad.tar.gz", bad)


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_damaged_zip_is_refused(cluster, method):
    whole = zip_of(CONTENTS, method)
    assert "second" in refusal(cluster, "bad.zip", flipped(whole, 400_000))
    assert "third" in refusal(cluster, "bad.zip", flipped(whole, 2 * MIB))
    assert "second" in refusal(cluster, "bad.zip", flipped(whole, whole.index(b"second")))
    for length in [whole.index(b"third") - 30, len(whole) - 1]:
        assert "cut off" in refusal(cluster, "cut.zip", whole[:length])
    cluster.wait_until_empty()


def test_a_zip_that_is_cut_after_a_zip_within_it_is_not_taken_for_that(cluster):
    whole = zip_of({"a.npz": zip_of({"array": b"1"}), "b": noise(1000)}, zipfile.ZIP_STORED)
    assert "cut off" in refusal(cluster, "cut.zip", whole[:-500])


def test_a_zip_too_large_to_hold_is_streamed_and_its_members_counted(cluster):
    whole = zip_of({"large": bytes(257 * MIB), "second": b"2", "third": b"3"}, zipfile.ZIP_STORED)
    with saved(cluster, "bad.zip", flipped(whole, whole.index(b"second") - 30)).open() as file:
        assert "should have 3" in cluster.fails("stage", "--unpack", "-", "set", stdin=file)
    with saved(cluster, "good.zip", whole).open() as file:
        assert cluster.staged("--unpack", "-", "set", stdin=file)["files"] == 3


def test_a_damaged_or_encrypted_7z_is_refused_and_so_is_one_whose_names_would_merge(
    cluster, source
):
    def packed(*options):
        archive = cluster.root / "made.7z"
        archive.unlink(missing_ok=True)
        command = ["env", "LC_ALL=C.UTF-8", "7zz", "a", "-bso0", *options, archive, "."]
        subprocess.run(command, cwd=source, check=True)
        return archive.read_bytes()

    (source / "é").write_bytes(noise(300_000))
    for sound in [packed(), packed("-mx0")]:
        for bad in [flipped(sound, 1000), flipped(sound, -20), sound[:-1], sound[:1000]]:
            assert "cut off or damaged" in refusal(cluster, "bad.7z", bad)
    (source / "link").symlink_to("a target")
    sound = packed("-mx0", "-snl")
    assert "checksum" in refusal(cluster, "bad.7z", flipped(sound, sound.index(b"a target")))
    (source / "link").unlink()
    assert "it is encrypted" in refusal(cluster, "locked.7z", packed("-psecret"))
    for options in [["-m0=Deflate64"], ["-psecret"], ["-psecret", "-mhe"]]:
        message = refusal(cluster, "foreign.7z", packed(*options))
        assert "Extract it with 7z" in message
        assert "damaged" not in message
    (source / "e\u0301").write_text("another")
    assert "Unicode" in refusal(cluster, "twins.7z", packed())


def test_an_encrypted_zip_is_refused(cluster, source):
    (source / "secret").write_text("text")
    subprocess.run(["zip", "-qP", "word", "made.zip", "secret"], cwd=source, check=True)
    message = refusal(cluster, "locked.zip", (source / "made.zip").read_bytes())
    assert "it is encrypted" in message
    assert "damaged" not in message


def test_damage_in_or_around_a_nested_archive_is_refused(cluster):
    message = refusal(cluster, "outer.tar", tar_of({"inner.tar": TAR[:SECOND]}), "--unpack-nested")
    assert '"inner.tar" in' in message
    outer = zip_of({"inner.tar": TAR}, zipfile.ZIP_STORED)
    assert "CRC" in refusal(cluster, "outer.zip", flipped(outer, 2000), "--unpack-nested")


def test_members_that_would_leave_the_tree_or_break_a_limit_are_named(cluster):
    for members, words in [
        ([member("ok"), member("../up")], ["../up", "leave the tree"]),
        ([member("a/../../up")], ["a/../../up"]),
        ([hard_link("link", "../outside")], ["link", "leave the tree"]),
        ([hard_link("link", "later"), member("later")], ["link", "later"]),
        ([symlink("out", "/etc"), member("out/passwd")], ["out/passwd", "through the link"]),
        ([folder("d"), symlink("d", ".."), member("d/x")], ["d/x", "through the link"]),
        ([symlink("d", ".."), member("d/x"), folder("d")], ["d/x", "through the link"]),
        ([member("file"), member("file/x")], ["file/x", "not a folder"]),
        ([symlink(".", "/")], ["no name"]),
        ([member("n" * 256)], ["255 bytes"]),
        ([member("d/" * 256 + "x")], ["256 levels"]),
        ([member(("d" * 200 + "/") * 21 + "x")], ["4095 bytes"]),
        ([symlink("link", "x" * 4096)], ["link", "4095 bytes"]),
    ]:
        message = refusal(cluster, "bad.tar", tar_of(members))
        assert all(word in message for word in words), message
    assert "../up" in refusal(cluster, "bad.zip", zip_of({"../up": b""}))


def test_expansion_and_nesting_have_limits(cluster, source):
    for name in "abc":
        with (source / name).open("wb") as file:
            file.truncate(2047 * GIB)
    bomb = subprocess.run(["tar", "-cS", *"abc"], cwd=source, capture_output=True, check=True)
    assert "--max-unpacked" in refusal(cluster, "bomb.tar", bomb.stdout)
    assert "third" in refusal(cluster, "all.tar", TAR, "--max-unpacked", "1M")
    folders = tar_of({f"{number}/" + "d/" * 250 + "x": b"" for number in range(10)})
    assert "--max-unpacked" in refusal(cluster, "folders.tar", folders, "--max-unpacked", "1M")
    nested = tar_of({"x": b""})
    for _ in range(5):
        nested = tar_of({"in.tar": nested})
    assert "limit of 4" in refusal(cluster, "deep.tar", nested, "--unpack-nested")


@pytest.mark.parametrize(
    "other",
    [member("a/x", b"TEXT"), member("a/x", b"longer"), symlink("a/x", "text"), member("a/x/y")],
    ids=["bytes", "size", "link", "folder"],
)
def test_sources_that_disagree_are_both_named(cluster, source, other):
    (source / "a").mkdir()
    (source / "a/x").write_text("text")
    for first in [source, saved(cluster, "one.tar", tar_of({"a/x": b"text"}))]:
        archive = saved(cluster, "two.tar", tar_of([other]))
        message = cluster.fails("stage", "--unpack", first, archive, "set")
        assert all(word in message for word in [first.name, "two.tar", "a/x"])
    assert cluster.labels() == []
    cluster.wait_until_empty()
