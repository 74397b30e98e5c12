"""The Python package, in this process. It needs a build without sanitizers."""

import errno
import os
import pickle
import random
import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import stokefs
from disks import flip
from harness import BUILD, KIB, MIB, ROOT, stopped, wait_until
from trees import contents_of, make_awkward_tree, make_files, noise, write_files


@pytest.fixture(autouse=True)
def _settings(site, monkeypatch):
    monkeypatch.setenv("STOKEFS_LIBRARY", str(BUILD))
    monkeypatch.setenv("STOKEFS_CLUSTER", str(site.cluster_file))
    site.env |= {"STOKEFS_LIBRARY": str(BUILD), "PYTHONPATH": str(ROOT / "client/python")}


def staged(site, source, **options):
    site.stage(source)
    return stokefs.Dataset("set", **options)


def read_in_order(dataset, order, contents):
    for first in range(0, len(order), 256):
        batch = order[first : first + 256]
        assert dataset.read_batch(batch) == [contents[index] for index in batch]


def test_samples_are_the_regular_files_in_byte_order(cluster, source):
    make_awkward_tree(source)
    (source / "long-target").unlink()
    contents = contents_of(source)
    paths = sorted(contents, key=os.fsencode)
    dataset = staged(cluster, source)
    assert (len(dataset), dataset.label) == (len(paths), "set@1")
    assert [dataset.path(index) for index in range(len(dataset))] == paths
    assert list(dataset) == dataset.read_batch(range(len(paths))) == [contents[p] for p in paths]
    assert (dataset[-1], dataset.size(0)) == (contents[paths[-1]], len(contents[paths[0]]))
    assert dataset.path(dataset.index("a/to-folder/../relative")) == "a/b/c/deep"
    large = dataset.index("sizes/4194304")
    ranges = [(4 * MIB - 5, 100), (1, 2), (1 << 70, 1)]
    assert dataset.read_batch([large] * 3, ranges) == [
        noise(4 * MIB)[-5:],
        noise(4 * MIB)[1:3],
        b"",
    ]
    assert dataset.read_batch([]) == []

    for error, mistake in [
        (IndexError, lambda: dataset[len(dataset)]),
        (TypeError, lambda: dataset["a"]),
        (ValueError, lambda: dataset.read_batch([0], [(-1, 1)])),
        (FileNotFoundError, lambda: dataset.index("dangling")),
        (IsADirectoryError, lambda: dataset.index("a")),
        (FileNotFoundError, lambda: stokefs.Dataset("set@2")),
        (FileNotFoundError, lambda: stokefs.Dataset("set", source / "no.toml")),
        (ValueError, lambda: (dataset.close(), dataset[0])),
    ]:
        with pytest.raises(error):
            mistake()


def test_a_dataset_holds_its_version_also_when_pickled(cluster, source):
    (source / "file").write_text("one")
    dataset = staged(cluster, source)
    (source / "file").write_text("two")
    cluster.stage(source)
    assert dataset[0] == b"one"
    with pickle.loads(pickle.dumps(dataset)) as copy:
        dataset.close()
        assert (copy.label, copy[0]) == ("set@1", b"one")
        assert "in use" in cluster.fails("rm", "set@1")
    cluster.run("rm", "set@1")

    script = "import stokefs; kept = stokefs.Dataset('set'); print(kept[0])"
    assert cluster.finish(cluster.spawn(sys.executable, "-c", script)).stdout == "b'two'\n"
    cluster.run("rm", "set")  # Its exit has ended the use.


@pytest.mark.parametrize("cache_bytes", [0, 64 * MIB])
def test_damage_fails_just_the_samples_that_it_touches(cluster, source, cache_bytes):
    contents = list(make_files(source, 1000, 4 * KIB).values())
    dataset = staged(cluster, source, cache_bytes=cache_bytes)
    flip(cluster.stores[0].blobs()[0], 4 * KIB + 700 * 4100)
    for _ in range(2):
        read = dataset.read_batch(range(1000), errors="return")
        assert read[700].errno == errno.EIO
        assert read[:700] + read[701:] == contents[:700] + contents[701:]
    with pytest.raises(OSError, match="001/000700.*checksum"):
        dataset.read_batch([1, 700])


def test_a_lost_replica_or_a_restart_goes_unseen_and_a_removal_does_not(site, source):
    site.start_cluster(stores=2, meta=["--replicas", 2])
    contents = list(make_files(source, 300, 40 * KIB).values())
    dataset = staged(site, source)
    site.stores[0].kill()
    site.meta.kill()
    site.meta.start()
    read_in_order(dataset, range(300), contents)
    assert "in use" in site.fails("rm", "set")
    site.run("rm", "set", "--force")
    wait_until(lambda: isinstance(dataset.read_batch([0], errors="return")[0], OSError))
    with pytest.raises(OSError, match="removed") as raised:
        dataset[0]
    assert raised.value.errno == errno.ESTALE


def test_a_wait_for_a_silent_store_times_out_and_can_be_interrupted(cluster, source):
    (source / "file").write_text("text")
    patient, hasty = staged(cluster, source), stokefs.Dataset("set", timeout=0.2)
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with stopped(cluster.stores[0]):
            with pytest.raises(TimeoutError):
                hasty[0]
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            with pytest.raises(KeyboardInterrupt):
                patient[0]
    finally:
        signal.signal(signal.SIGALRM, before)
    assert patient[0] == hasty[0] == b"text"


def test_a_silent_store_fails_only_its_own_samples(site, source):
    contents = list(make_files(source, 128, 64 * KIB).values())
    dataset = staged(site.start_cluster(stores=2), source, timeout=1)
    with stopped(site.stores[0]):
        read = dataset.read_batch([*range(60, 68)], errors="return")
    assert [each for each in read if not isinstance(each, OSError)] in (
        contents[60:64],
        contents[64:68],
    )


def test_frequent_signals_keep_nothing_from_ending(cluster, source):
    contents = list(make_files(source, 3000, KIB).values())
    cluster.stage(source)
    before = signal.signal(signal.SIGALRM, lambda *_: None)
    signal.setitimer(signal.ITIMER_REAL, 0.0002, 0.0002)
    try:
        dataset = stokefs.Dataset("set")
        read_in_order(dataset, dataset.pack_shuffle(), contents)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def test_a_subclass_s_own_item_is_what_a_batch_gives(cluster, source):
    class Text(stokefs.Dataset):
        def __getitem__(self, index):
            return super().__getitem__(index).decode()

    (source / "file").write_text("text")
    cluster.stage(source)
    assert Text("set").__getitems__([0]) == ["text"]


def test_packs_are_fetched_whole_only_while_that_pays(cluster, source):
    contents = list(make_files(source, 24_000, 4 * KIB).values())
    size = 24_000 * 4 * KIB
    cluster.stage(source)

    def fetched(choose):
        dataset = stokefs.Dataset("set", cache_bytes=16 * MIB, index_bytes=MIB)
        read_in_order(dataset, choose(dataset), contents)
        return dataset.bytes_fetched

    index = 64 * KIB
    assert 0 <= fetched(lambda _: random.Random(1).sample(range(24_000), 24_000)) - size < index
    assert size + index < fetched(lambda dataset: dataset.pack_shuffle(window=4)) < 1.2 * size
    assert fetched(lambda dataset: dataset.pack_shuffle(rank=3, ranks=4, window=4)) < 0.4 * size


def test_threads_share_a_dataset(cluster, source):
    contents = list(make_files(source, 2000, KIB).values())
    dataset = staged(cluster, source)
    orders = [random.Random(seed).sample(range(2000), 2000) for seed in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda order: read_in_order(dataset, order, contents), orders))


@pytest.mark.slow
def test_the_installed_library_serves_pkg_config_cmake_and_pip(cluster, source):
    def run(*words, **settings):
        return cluster.finish(cluster.spawn(*words, env=env | settings, cwd=cluster.root)).stdout

    env = {
        name: value
        for name, value in cluster.env.items()
        if name not in ("STOKEFS_LIBRARY", "PYTHONPATH")
    }
    write_files(source, {"a": b"1", "b": b"22"})
    cluster.stage(source)
    run("cmake", "--install", BUILD, "--prefix", "first")
    prefix = (cluster.root / "first").rename(cluster.root / "moved")
    [library] = prefix.rglob("libstokefs.so")
    exported = [
        line.split()[-1] for line in run("nm", "-D", "--defined-only", library).splitlines()
    ]
    assert all(name.lower().startswith("stokefs_") for name in exported)

    example = ROOT / "docs/examples/read_batch.c"
    flags = run(
        "pkg-config", "--cflags", "--libs", "stokefs", PKG_CONFIG_PATH=f"{library.parent}/pkgconfig"
    )
    run(
        "cc",
        "-std=c99",
        "-Wall",
        "-Wextra",
        "-Wpedantic",
        "-Werror",
        example,
        *flags.split(),
        "-o",
        "by-hand",
    )
    assert (
        run("./by-hand", "set", LD_LIBRARY_PATH=str(library.parent))
        == "set@1: 2 samples, 3 bytes\n"
    )
    project = f"""cmake_minimum_required(VERSION 3.16)
        project(example C)
        find_package(StokeFS 0.1 REQUIRED)
        add_executable(example {example})
        target_link_libraries(example StokeFS::stokefs)"""
    (source / "CMakeLists.txt").write_text(project)
    run("cmake", "-S", source, "-B", "built", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", "built")
    assert "2 samples" in run("built/example", "set")

    # From a copy, since pip builds within its source.
    checkout = cluster.root / "checkout"
    shutil.copytree(ROOT / "client/python", checkout / "client/python")
    shutil.copy(ROOT / "pyproject.toml", checkout)
    git = ["git", "-C", checkout, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for words in [["init", "-q"], ["add", "."], ["commit", "-qm", "All"]]:
        run(*git, *words)
    offline = ["--no-index", "--no-build-isolation", "--no-cache-dir", "--quiet"]
    run(sys.executable, "-m", "pip", "wheel", *offline, checkout)
    script = [sys.executable, "-S", ROOT / "docs/examples/read_batch.py", "set"]  # With no PyTorch.
    for number, way in enumerate([checkout, *cluster.root.glob("*.whl"), f"git+file://{checkout}"]):
        run(sys.executable, "-m", "pip", "install", *offline, "--target", number, way)
        assert (cluster.root / f"{number}/stokefs/py.typed").exists()
        printed = run(*script, PYTHONPATH=str(number), PATH=str(prefix / "bin"))
        assert sorted(printed.splitlines()) == ["a 1", "b 2"]
    lost = cluster.spawn(*script, env=cluster.env | {"STOKEFS_LIBRARY": "/no/such/library"})
    assert "cmake --install" in cluster.finish(lost, 1).stderr
