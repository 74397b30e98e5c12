"""Choosing paths, and changing modes and owners."""

import os
import stat
import tempfile
from pathlib import Path

import pytest
from archives import hard_link, member, saved, symlink, tar_of
from harness import MIB
from trees import contents_of, noise, write_files

NAMES = [
    "README",
    "train/cat/1.jpg",
    "train/cat/1.txt",
    "train/dog/é 2.jpg",
    "val/3.jpg",
    "val/.git/x",
]


@pytest.fixture(params=["folder", "tar", "nested"])
def sources(request, site, source):
    """The same tree in each form."""
    contents = {name: name.encode() for name in NAMES}
    if request.param == "folder":
        write_files(source, contents)
        return [source]
    if request.param == "tar":
        return ["--unpack", saved(site, "all.tar", tar_of(contents))]
    for top in ["train", "val"]:
        inner = {n.partition("/")[2]: c for n, c in contents.items() if n.startswith(top)}
        (source / f"{top}.tar").write_bytes(tar_of(inner))
    (source / "README").write_text("README")
    return ["--unpack-nested", source]


def chosen(cluster, *words, **options):
    cluster.run("stage", *words, "set", "--replace", **options)
    root = Path(tempfile.mkdtemp(dir=cluster.root))
    cluster.run("get", "set", root)
    assert all(any(path.iterdir()) for path in root.rglob("*") if path.is_dir())
    return [NAMES.index(name) for name in sorted(contents_of(root), key=NAMES.index)]


def test_patterns_choose_the_same_from_every_form(cluster, sources):
    for options, expected in [
        (["--include", "*.jpg"], [1, 3, 4]),
        (["--include", "train", "--exclude", "*.txt"], [1, 3]),
        (["--include", "train/*/?.*", "--include", "/README"], [0, 1, 2]),
        (["--exclude", ".git/", "--exclude", "train/cat"], [0, 3, 4]),
    ]:
        assert chosen(cluster, *sources, *options) == expected
    assert "nothing" in cluster.fails("stage", *sources, "other", "--include", "*.png")


def test_a_list_chooses_the_same_however_it_was_saved(cluster, sources):
    for text, options in [
        ("\ufeff./README\r\n\r\ntrain/dog/é 2.jpg\r\nval/\r\n".encode(), []),
        ("README\ntrain/dog/é 2.jpg\nval".encode("utf-16"), []),
        ("./README\0./train/dog/é 2.jpg\0./val\0".encode(), ["-0"]),
    ]:
        listed = saved(cluster, "list", text)
        assert chosen(cluster, *sources, "--files-from", listed, *options) == [0, 3, 4, 5]
    with saved(cluster, "list", b"README\nval/3.jpg\n").open() as file:
        assert chosen(cluster, *sources, "--files-from", "-", "--exclude", "val", stdin=file) == [0]
    listed = saved(cluster, "list", b"README\nval/4.jpg\n")
    assert "val/4.jpg" in cluster.fails("stage", *sources, "other", "--files-from", listed)


@pytest.mark.parametrize(
    ("endless", "options", "cause"),
    [
        ("cat /dev/zero", [], "zero bytes"),
        ("tr '\\0' x </dev/zero", [], "longer than any path"),
        ("yes 1,cat,0.75", [], "first 1000 paths"),
        ("cat /dev/zero", ["-0"], "separators in a row"),
        ("yes README", ["-0"], "leave out -0"),
    ],
)
def test_what_is_no_list_is_refused_at_its_start(cluster, source, endless, options, cause):
    (source / "README").touch()
    stream = cluster.spawn("sh", "-c", f"{endless} | head -c 1G").stdout
    words = ["stage", source, "set", "--files-from", "-", *options]
    assert cause in cluster.fails(*words, stdin=stream)
    assert len(stream.read(MIB)) == MIB
    stream.close()


def test_a_list_may_begin_with_many_missing_paths_that_are_left_out(cluster, source):
    write_files(source, {"val/a": b"a"})
    listed = saved(cluster, "list", b"train/a\n" * 1000 + b"val/a\n")
    assert cluster.staged(source, "set", "--files-from", listed, "--exclude", "train")["bytes"] == 1


def test_a_volume_refuses_what_is_no_list_at_its_start_too(cluster):
    write_files(cluster.volume(), {"train/a": b"a", "train/b": b"bb"})
    stream = cluster.spawn("sh", "-c", "yes train/a,cat | head -c 1G").stdout
    words = ["scratch://vol", "set", "--files-from"]
    assert "first 1000 paths" in cluster.fails("stage", *words, "-", stdin=stream)
    assert len(stream.read(MIB)) == MIB
    stream.close()
    assert cluster.staged(*words, saved(cluster, "list", b"train/b\n" * 1000))["bytes"] == 2


def test_a_list_may_begin_its_paths_with_the_source(cluster, source):
    write_files(source, dict.fromkeys(NAMES, b""))
    listed = saved(cluster, "list", f"source/README\n{source}/val/3.jpg\n".encode())
    assert chosen(cluster, "./source/", "--files-from", listed, cwd=cluster.root) == [0, 4]


def test_a_list_that_could_mean_two_things_is_refused(cluster, source):
    write_files(source, {"x": b"top", "source/x": b"inner"})
    words = ["set", "--files-from", saved(cluster, "list", b"source/x\n")]
    assert "both the source and" in cluster.fails("stage", "source", *words, cwd=cluster.root)
    assert "leave out -0" in cluster.fails("stage", source, *words, "-0")
    assert cluster.staged(source, *words)["bytes"] == len(b"inner")


def test_a_choice_that_is_probably_a_mistake_gets_a_warning(cluster, source):
    def warnings(name, *options):
        return cluster.run("stage", source, name, *options).stderr

    assert "empty" in warnings("empty")
    write_files(source, dict.fromkeys(NAMES, b""))
    assert "nothing" not in warnings("a", "--include", "val", "--exclude", ".svn")
    assert '"source/val" matches nothing' in warnings("b", "--exclude", "source/val")
    assert "braces" in warnings("c", "--include", "val", "--include", "*.{jpg,txt}")
    listed = saved(cluster, "list", b"train\nval\nval/3.jpg\n")
    assert '"train", are staged empty' in warnings("d", "--files-from", listed)


def test_a_list_may_name_a_source_that_is_a_file(cluster, source):
    write_files(source, {"val/3.jpg": b"", "val/.git/x": b""})
    readme = saved(cluster, "README", b"")
    listed = saved(cluster, "list", f"{readme}\n{source}/val/.git\n".encode())
    assert chosen(cluster, source, readme, "--files-from", listed) == [0, 5]


def test_what_is_left_out_is_not_looked_at(cluster, source):
    write_files(source, {"README": b""})
    (source / "broken").symlink_to("nothing")
    assert chosen(cluster, source, "--follow-links", "--exclude", "broken") == [0]


def test_a_hard_link_whose_target_is_left_out_is_named(cluster):
    archive = saved(cluster, "all.tar", tar_of([member("a", b"1"), hard_link("b", "a")]))
    assert '"b" in' in cluster.fails("stage", "--unpack", archive, "set", "--exclude", "a")


def test_modes_and_owners_can_be_overridden_without_sending_again(cluster, sources):
    cluster.run("stage", *sources, "set")
    changed = cluster.staged(*sources, "set", "--chmod", "D711,F444", "--chown", "1234:5678")
    assert (changed["version"], changed["bytes_sent"]) == (2, 0)
    mounted = cluster.mount() / "set"
    for path, mode in {"": 0o711, "train/cat": 0o711, "val/3.jpg": 0o444}.items():
        status = os.stat(mounted / path)
        assert (stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid) == (mode, 1234, 5678)


@pytest.mark.parametrize(
    "option",
    [
        "--chmod=rw",
        "--chown=no-such-user",
        "--chown=:",
        "--include=/",
        "--ttl=7",
        "--part=5/4",
        "--part=auto",
    ],
)
def test_a_bad_value_is_wrong_usage(site, source, option):
    assert option.partition("=")[0] in site.run("stage", source, "set", option, status=2).stderr


@pytest.fixture
def hub_cache(source):
    write_files(source, {"blobs/1": noise(4 * MIB), "blobs/2": b"older"})
    links = {"new/weights": "1", "new/same": "1", "new/broken": "none", "old/weights": "2"}
    for name, blob in links.items():
        (source / "snapshots" / name).parent.mkdir(parents=True, exist_ok=True)
        (source / "snapshots" / name).symlink_to(f"../../blobs/{blob}")
    (source / "snapshots/new/alias").symlink_to("weights")
    return source


def test_links_that_leave_what_was_chosen_get_their_contents_once(cluster, hub_cache):
    cluster.stage(hub_cache, "set", "--include", "snapshots/new/**")
    mounted = cluster.mount() / "set"
    assert os.listdir(mounted) == ["snapshots"]
    for name in ["weights", "same", "alias"]:
        assert (mounted / "snapshots/new" / name).read_bytes() == noise(4 * MIB)
    assert os.readlink(mounted / "snapshots/new/alias") == "weights"
    assert os.readlink(mounted / "snapshots/new/broken") == "../../blobs/none"
    assert cluster.used_bytes() < 5 * MIB


def test_a_link_does_not_open_a_private_folder_to_others(cluster, hub_cache):
    words = ["stage", hub_cache, "set", "--include", "snapshots/new/**"]
    hub_cache.chmod(0o755)
    (hub_cache / "blobs").chmod(0o700)
    assert "not everybody may enter" in cluster.fails(*words)
    (hub_cache / "snapshots").chmod(0o700)
    cluster.run(*words)
    assert (cluster.mount() / "set/snapshots/new/weights").read_bytes() == noise(4 * MIB)


def test_a_link_to_what_is_excluded_or_left_in_an_archive_is_refused(cluster, hub_cache):
    assert "--follow-links" in cluster.fails("stage", hub_cache, "set", "--exclude", "blobs")
    members = [member("blobs/1", b"content"), symlink("new/weights", "../blobs/1")]
    archive = saved(cluster, "cache.tar", tar_of(members))
    refusal = cluster.fails("stage", "--unpack", archive, "set", "--include", "new/")
    assert '"blobs/1", which is not chosen' in refusal


def test_a_link_through_a_link_that_is_not_chosen_gets_its_contents(cluster, source):
    write_files(source, {"v3/a.jpg": b"picture", "train/b.jpg": b"other"})
    (source / "current").symlink_to("v3")
    (source / "train/a.jpg").symlink_to("../current/a.jpg")
    cluster.stage(source, "followed", "--include", "*.jpg")
    cluster.stage(source, "kept", "--exclude", "b.jpg")
    mount = cluster.mount()
    assert (mount / "followed/train/a.jpg").read_bytes() == b"picture"
    assert os.readlink(mount / "kept/train/a.jpg") == "../current/a.jpg"
    assert "--follow-links" in cluster.fails("stage", source, "folder", "--include", "/current")
