"""An archive gives the tree that tar or unzip would."""

import gzip
import os
import random
import re
import stat
import subprocess
import tarfile
import zipfile

import pytest
from archives import flipped, folder, hard_link, member, saved, symlink, tar_of, zip_of
from harness import GIB, KIB, MIB, PROGRAM
from trees import contents_of, describe, make_awkward_tree, noise, without, write_files


def extracted(site, *command):
    """What another program makes of an archive."""
    (site.root / "extracted").mkdir()
    subprocess.run(command, cwd=site.root / "extracted", check=True, umask=0o022)
    return describe(site.root / "extracted")


def untarred(site, archive):
    return extracted(site, "tar", "-xpf", archive, "--no-same-owner", "--warning=none")


def unpacked(site, *words):
    label = site.run("stage", "--unpack", *words, "set").stdout.strip()
    return site.mount() / label


@pytest.mark.parametrize(
    ("form", "suffix"),
    [("gnu", "tar"), ("pax", "tar.gz"), ("gnu", "tar.zst"), ("pax", "tar.xz"), ("gnu", "tar.bz2")],
)
def test_a_tar_gives_what_tar_would_and_its_folder_s_digest(cluster, source, form, suffix):
    make_awkward_tree(source, large=suffix in ("tar", "tar.gz", "tar.zst"))
    os.utime(source / "a0", (0, -86_400))  # libarchive misreads the fraction of a time before 1970.
    with (source / "sparse").open("wb") as file:
        os.pwrite(file.fileno(), b"between holes", 5 * MIB)
        file.truncate(6 * MIB)
    archive = cluster.root / f"all.{suffix}"
    subprocess.run(["tar", "-caSf", archive, f"--format={form}", "-C", source, "."], check=True)
    assert describe(unpacked(cluster, archive)) == untarred(cluster, archive)
    cluster.stage(source, "folder")
    assert len({each["digest"] for each in cluster.json("ls")["datasets"]}) == 1


def make_small_tree(source):
    (source / "a/empty").mkdir(parents=True)
    for name, size in {"a/small": 10, "é": 0, "日本": 3, "a b": 300 * KIB}.items():
        (source / name).write_bytes(noise(size))
    (source / "a/small").chmod(0o750)
    (source / "link").symlink_to("a/small")
    return without(describe(source), "mtime_ns")


def shell(site, command):
    subprocess.run(["env", "LC_ALL=C.UTF-8", "sh", "-ec", command], cwd=site.root, check=True)


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("all.tar.lz4", "tar -cC source . | lz4"),
        ("legacy.tar.lz4", "tar -cC source . | lz4 -l"),
        ("all.tar.lzma", "tar -cC source . --lzma"),
        ("all.tar.lz", "tar -cC source . --lzip"),
        ("all.tar.Z", "tar -cC source . | compress -f"),
        ("all.7z", "cd source; 7zz a -snl -bso0 ../made.7z .; cat ../made.7z"),
    ],
    ids=lambda text: text.split()[0],
)
def test_rarer_archives_are_unpacked_by_name_by_content_and_nested(cluster, source, name, command):
    expected = make_small_tree(source)
    shell(cluster, f"({command}) >{name}; cp {name} nameless; tar -cf outer.tar {name}")
    assert without(describe(unpacked(cluster, cluster.root / name)), "mtime_ns") == expected
    cluster.stage(cluster.root / "nameless", "nameless", "--unpack")
    assert len({each["digest"] for each in cluster.json("ls")["datasets"]}) == 1
    cluster.stage(cluster.root / "outer.tar", "nested", "--unpack-nested")
    cluster.run("get", "nested", cluster.root / "copy")
    assert contents_of(cluster.root / "copy" / name.split(".")[0]) == contents_of(source)


@pytest.mark.parametrize(
    "command",
    [
        "tar -czC source . | split -b 100k - pieces/all.tar.gz.",
        "tar -b1 -cC source . | split -b 512 - pieces/x",
        "tar -b1 -cC source . | split -b 3k -d - pieces/all.tar.part",
        "tar -czC source . | split -b 90k --numeric-suffixes=1 -a1 - pieces/all.tar.gz.part",
        "tar -czC source . | split -b 90k -d --additional-suffix=.bin - pieces/all.tgz_",
        "tar -czC source . | split -b 9k -x - pieces/all.tar.gz.",
        "cd source; zip -qry -s 64k ../pieces/all.zip .",
        "cd source; 7zz a -snl -bso0 -v100k ../pieces/all.7z .",
    ],
    ids=["tar.gz", "blocks", "numbers", "one digit", "suffix", "hex", "zip", "7z"],
)
def test_an_archive_in_pieces_is_read_as_one_and_must_have_them_all(cluster, source, command):
    expected = make_small_tree(source)
    shell(cluster, f"mkdir pieces; {command}")
    pieces = sorted((cluster.root / "pieces").iterdir())
    for missing in [pieces[2], pieces[-1]]:
        others = [piece for piece in pieces if piece != missing]
        refusal = cluster.fails("stage", "--unpack", *others, "set")
        assert re.search("piece is to follow|earlier piece|piece of a split zip", refusal)
    assert without(describe(unpacked(cluster, *reversed(pieces))), "mtime_ns") == expected


def test_a_piece_after_a_gap_that_fails_first_names_the_gap(cluster, source):
    make_small_tree(source)
    shell(cluster, "tar -czf all -C source .; split -n 2 all; head -c 50000 all >xad")
    pieces = [cluster.root / name for name in ["xaa", "xab", "xad"]]
    refusal = cluster.fails("stage", "--unpack", *pieces, "set")
    assert f'If a piece is to follow "{pieces[1]}"' in refusal


def test_pieces_without_the_first_are_refused_and_a_checksum_is_none(cluster, source):
    make_small_tree(source)
    shell(cluster, "tar -czC source . | split -b 50k - all.tar.gz.; echo sum >all.tar.gz.md5")
    first, *others = sorted(cluster.root.glob("all.tar.gz.*"))
    assert "earlier piece" in cluster.fails("stage", "--unpack", *others, "set")
    assert "piece is to follow" in cluster.fails("stage", "--unpack", first, "set")
    sums = [saved(cluster, f"{each.name}.md5", b"sum") for each in [first, others[0]]]
    names = os.listdir(unpacked(cluster, first, *others, *sums))
    assert {"a b", "all.tar.gz.md5", "all.tar.gz.aa.md5", "all.tar.gz.ab.md5"} <= set(names)


@pytest.mark.parametrize("kind", ["zip", "tar"])
def test_pieces_that_each_begin_with_a_member_are_read_as_one(cluster, source, kind):
    contents = {str(number): bytes(2 * KIB) for number in range(12)}
    write_files(source, contents)
    shell(cluster, "cd source; zip -q0 ../all.zip *; tar -cf ../all.tar *")
    whole = cluster.root / f"all.{kind}"
    if kind == "zip":
        starts = [each.header_offset for each in zipfile.ZipFile(whole).infolist()]
    else:
        starts = [number * (2 * KIB + 512) for number in range(12)]
    pieces = [
        saved(cluster, f"all.{kind}.part{number + 1}", whole.read_bytes()[start:end])
        for number, (start, end) in enumerate(zip(starts, [*starts[1:], None], strict=True))
    ]
    assert "earlier piece" in cluster.fails("stage", "--unpack", *pieces[1:9], "set")
    assert contents_of(unpacked(cluster, *pieces)) == contents


def test_whole_archives_whose_names_count_up_are_read_one_by_one(cluster):
    shards = [saved(cluster, f"all.tar.0{n}", tar_of({str(n): b"content"})) for n in range(3)]
    assert sorted(os.listdir(unpacked(cluster, *shards))) == ["0", "1", "2"]


def test_a_whole_7z_does_not_swallow_the_file_with_the_next_number(cluster, source):
    (source / "inside").write_text("first")
    shell(cluster, "cd source; 7zz a -bso0 ../made.7z .; mv ../made.7z ../part.01")
    sources = [cluster.root / "part.01", saved(cluster, "part.02", b"second")]
    assert contents_of(unpacked(cluster, *sources)) == {"inside": b"first", "part.02": b"second"}


def test_a_zip_with_deflate64_gives_what_went_in(cluster, source):
    far = noise(60 * KIB)  # Plain Deflate cannot look so far back.
    text = b"".join(b"line %d\n" % (number * number) for number in range(200_000))
    contents = {
        "far": far * 20,
        "text": text,
        "short": b"ab" * 20,
        "mixed": noise(MIB) + bytes(MIB),
    }
    write_files(source, contents)
    shell(cluster, "cd source; 7zz a -bso0 -tzip -mm=Deflate64 ../all.zip .")
    archive = cluster.root / "all.zip"
    assert {each.compress_type for each in zipfile.ZipFile(archive).infolist()} == {9}
    for offset in range(1000, archive.stat().st_size - 1000, 300_000):
        bad = saved(cluster, "bad.zip", flipped(archive.read_bytes(), offset))
        assert "damaged" in cluster.fails("stage", "--unpack", bad, "bad")
    assert contents_of(unpacked(cluster, archive)) == contents
    shell(cluster, "mkdir pieces; zip -q -s 64k all.zip --out pieces/all.zip")
    cluster.run("stage", "--unpack", *(cluster.root / "pieces").iterdir(), "pieces")
    assert len({each["digest"] for each in cluster.json("ls")["datasets"]}) == 1


def test_a_zip_too_large_to_hold_gives_the_same_modes_and_links_from_a_pipe(cluster, source):
    make_small_tree(source)
    (source / "a").chmod(0o700)
    (source / "e\u0301").write_text("the same letter as another's name, in another form")
    (source / "large").write_bytes(bytes(257 * MIB))
    write_files(source / "many", {f"{number:0200}": b"one line" for number in range(6000)})
    shell(cluster, "cd source; zip -qry -0 ../all.zip .")
    cluster.stage(cluster.root / "all.zip", "file", "--unpack")
    with cluster.spawn("cat", cluster.root / "all.zip").stdout as pipe:
        cluster.run("stage", "--unpack", "-", "piped", stdin=pipe)
    assert len({each["digest"] for each in cluster.json("ls")["datasets"]}) == 1
    piped = cluster.mount() / "piped"
    assert os.readlink(piped / "link") == "a/small"
    assert [(piped / name).stat().st_mode & 0o777 for name in ["a", "a/small"]] == [0o700, 0o750]


@pytest.mark.parametrize("form", ["ustar", "v7"])
def test_old_tars_are_read(cluster, source, form):
    deep = source / ("d" * (90 if form == "ustar" else 1))
    deep.mkdir()
    (deep / ("n" * 90)).write_text("far down")
    archive = cluster.root / "old.tar"
    subprocess.run(["tar", "-cf", archive, f"--format={form}", "-C", source, "."], check=True)
    assert describe(unpacked(cluster, archive)) == untarred(cluster, archive)


def test_any_order_repeats_and_missing_folders_are_as_for_tar(cluster):
    members = [
        member("./deep/in/no/folder", b"1"),
        member("repeated", b"first"),
        hard_link("keeps-first", "repeated"),
        hard_link("link-to-link", "./keeps-first"),
        member("repeated", b"second!", mode=0o600),
        member("same-twice", b"same"),
        member("same-twice", b"same"),
        member("late/child", b"2"),
        folder("late", 0o750),
        folder("late/", 0o700),
        member("becomes-folder", b"3"),
        folder("becomes-folder"),
        member("becomes-folder/child", b"4"),
        folder("becomes-file"),
        member("becomes-file", b"5"),
        symlink("becomes-plain", "repeated"),
        member("becomes-plain", b"6"),
        member("/absolute", b"7"),
        member("pipe", kind=tarfile.FIFOTYPE),
    ]
    archive = saved(cluster, "odd.tar", tar_of(members))
    found, expected = describe(unpacked(cluster, archive)), untarred(cluster, archive)
    del expected["pipe"]
    assert without(found, "mtime_ns") == without(expected, "mtime_ns")
    assert found["keeps-first"]["links"] == 2


@pytest.mark.parametrize("options", [[], ["-fz"], ["-0"], ["-fd"], ["-Z", "bzip2"]], ids=str)
def test_a_zip_gives_what_unzip_would(cluster, source, options):
    (source / "a/empty").mkdir(parents=True)
    for name, size in {"a/small": 10, "é": 0, "e\u0301": 3, "a b": 5 * MIB}.items():
        (source / name).write_bytes(noise(size))
    (source / "a/small").chmod(0o750)
    links = [] if "-fd" in options else ["link"]  # zip cannot write one with a descriptor.
    for link in links:
        (source / link).symlink_to("a/small")
    archive = cluster.root / "all.zip"
    subprocess.run(["zip", "-qry", *options, archive, "."], cwd=source, check=True)
    found = describe(unpacked(cluster, archive))
    expected = extracted(cluster, "env", "LC_ALL=C.UTF-8", "unzip", "-q", archive)
    for path in ["", *links]:  # Whose times unzip does not set.
        expected[path]["mtime_ns"] = found[path]["mtime_ns"]
    assert found == expected


def test_a_zip_s_names_are_kept_byte_for_byte_and_windows_modes_are_plain(cluster):
    contents = {"é": b"composed", "e\u0301": b"decomposed", "日本/語": b"3"}
    archive = saved(cluster, "names.zip", zip_of(contents))
    with zipfile.ZipFile(archive, "a") as more:
        info = zipfile.ZipInfo("from\\windows")
        info.create_system = 0
        more.writestr(info, b"4")
    mounted = unpacked(cluster, archive)
    assert contents_of(mounted) == contents | {"from/windows": b"4"}
    assert stat.S_IMODE((mounted / "from/windows").stat().st_mode) == 0o644


def test_a_zip64_of_over_65535_members_and_4_gib(cluster):
    archive = cluster.root / "large.zip"
    with zipfile.ZipFile(archive, "w") as made:
        made.writestr("first", b"1")
        made.start_dir = 4 * GIB + 1  # A hole, so that the other members' offsets need zip64.
        for number in range(66_000):
            made.writestr(f"{number % 7}/{number}", str(number))
    assert cluster.staged("--unpack", archive, "set")["files"] == 66_001
    assert (cluster.mount() / "set/3/65999").read_text() == "65999"


@pytest.mark.parametrize(
    "how", ['cat "$1" | "$0" stage --unpack - set', '"$0" stage --unpack <(cat "$1") set']
)
def test_a_tar_comes_through_a_pipe(cluster, how):
    contents = {"a/small": b"1", "large": noise(9 * MIB)}
    archive = saved(cluster, "all.tgz", tar_of(contents, "gz"))
    for _ in range(2):
        assert (
            cluster.finish(cluster.spawn("bash", "-c", how, PROGRAM, archive)).stdout == "set@1\n"
        )
    assert contents_of(cluster.mount() / "set") == contents
    assert "--unpack" in cluster.fails("stage", "-", "other", stdin=subprocess.DEVNULL)


def test_a_stage_that_waits_for_its_pipe_keeps_its_lease_and_can_be_interrupted(site):
    site.start_cluster(lease=1)
    staging = site.start("stage", "--unpack", "-", "set", stdin=subprocess.PIPE)
    with pytest.raises(subprocess.TimeoutExpired):
        staging.wait(2)
    assert [each["running"] for each in site.json("ls")["unfinished"]] == [True]
    staging.terminate()
    assert staging.wait(30) == 1


def test_gzip_members_may_follow_one_another_and_be_padded(cluster):
    whole = tar_of({"a": noise(50_000)})
    joined = gzip.compress(whole[:700]) + gzip.compress(whole[700:]) + bytes(100)
    assert contents_of(unpacked(cluster, saved(cluster, "no-suffix", joined))) == {
        "a": noise(50_000)
    }


def test_archives_stay_files_unless_asked(cluster, source):
    inner = tar_of({"x": b"1"})
    outer = saved(cluster, "outer.tar", tar_of({"inner.tar": inner}))
    (source / "shard.tar").write_bytes(inner)
    arrays = saved(cluster, "arrays.npz", zip_of({"a.npy": b"2"}))
    cluster.stage(outer, "plain")
    mounted = unpacked(cluster, outer, source, arrays, saved(cluster, "labels.csv", b"3"))
    assert sorted(contents_of(mounted)) == ["arrays.npz", "inner.tar", "labels.csv", "shard.tar"]
    assert contents_of(mounted.parent / "plain") == {"outer.tar": outer.read_bytes()}


def test_nested_archives_become_folders(cluster, source):
    outer = {
        "train/n01.tar": tar_of([member("a.jpg", b"1"), hard_link("b.jpg", "a.jpg")]),
        "train/n02.tar.gz": tar_of({"deeper.zip": zip_of({"c.jpg": noise(MIB)})}, "gz"),
        "empty.tar": tar_of({}),
        "empty-too.zip": zip_of({}),
        "readme": b"2",
    }
    (source / "shard.zip").write_bytes(zip_of({"in.tar": tar_of({"d": b"3"})}))
    mounted = unpacked(cluster, "--unpack-nested", saved(cluster, "all.tar", tar_of(outer)), source)
    assert contents_of(mounted) == {
        "train/n01/a.jpg": b"1",
        "train/n01/b.jpg": b"1",
        "train/n02/deeper/c.jpg": noise(MIB),
        "readme": b"2",
        "shard/in/d": b"3",
    }
    assert os.listdir(mounted / "empty") == os.listdir(mounted / "empty-too") == []


def test_zips_are_unpacked_side_by_side(cluster):
    shards = [{f"{shard}/{n}": f"{shard} {n}".encode() for n in range(100)} for shard in range(6)]
    zips = [saved(cluster, f"{n}.zip", zip_of(files)) for n, files in enumerate(shards)]
    expected = {name: content for files in shards for name, content in files.items()}
    assert contents_of(unpacked(cluster, *zips)) == expected


def test_sources_merge_where_they_agree(cluster, source):
    licence = noise(5 * MIB)
    one = saved(cluster, "one.tar", tar_of({"data/a": b"1", "LICENSE": licence}))
    two = saved(cluster, "two.zip", zip_of({"data/b": b"2", "LICENSE": licence}))
    (source / "LICENSE").write_bytes(licence)
    expected = {"data/a": b"1", "data/b": b"2", "LICENSE": licence}
    assert contents_of(unpacked(cluster, one, two, source)) == expected


def test_nothing_is_written_to_disk_on_the_way(cluster):
    archive = saved(cluster, "all.tar.gz", tar_of({"in.zip": zip_of({"a": noise(MIB)})}, "gz"))
    launcher = ["env", "TMPDIR=/dev/null", "prlimit", "--fsize=0"]  # TSan would write there.
    assert cluster.staged("--unpack-nested", archive, "set", launcher=launcher)["bytes"] == MIB


def test_shuffled_members_are_packed_in_the_order_of_the_index(cluster):
    contents = {f"{number % 3}/{number:05}": noise(KIB, number) for number in range(6000)}
    members = [member(*each) for each in contents.items()]
    random.Random(1).shuffle(members)
    mounted = unpacked(cluster, saved(cluster, "shuffled.tar", tar_of(members)))
    assert contents_of(mounted) == contents
    assert cluster.json("stats", mounted.parent)["index_bytes_fetched"] < 6000 * (64 + 5)
