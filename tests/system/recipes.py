"""The code in docs/recipes.md, as it stands there. Run it with tests/run recipes."""

import json
import os
import re
import sys

import pytest
from harness import BUILD, PROGRAM, ROOT, need_root, tool
from trees import outgrow_memory

PACKAGES = ["python", "datasets", "webdataset", "python-lmdb", "h5py", "pytorch-cpu"]

# Each makes 500 samples in the working directory.
MAKERS = {
    "Hugging Face datasets": """
import datasets
datasets.Dataset.from_dict({"text": [str(n) * 300 for n in range(500)]}).save_to_disk(".")
""",
    "WebDataset": """
import webdataset
with webdataset.ShardWriter("%03d.tar", maxcount=250) as shards:
    for n in range(500):
        shards.write({"__key__": str(n), "bin": bytes(9000)})
""",
    "LMDB": """
import lmdb
with lmdb.open(".", map_size=1 << 26) as database, database.begin(write=True) as writer:
    for n in range(500):
        writer.put(b"%d" % n, bytes(9000))
""",
    "HDF5": """
import h5py, numpy
with h5py.File("data.h5", "w") as file:
    file.create_dataset("samples", data=numpy.ones((500, 2000)), chunks=(64, 2000))
""",
}


def blocks(heading):
    section = (ROOT / "docs/recipes.md").read_text().partition(f"## {heading}\n")[2]
    return re.findall(r"```\w+\n(.*?)```", section.partition("\n## ")[0], re.S)


@pytest.fixture
def python(site):
    site.env |= {"HF_HOME": str(site.root / "hub"), "HF_HUB_OFFLINE": "1"}
    return tool("--own", "datasets-cli", *PACKAGES).replace("bin/datasets-cli", "bin/python")


def test_load_dataset_converts_once_for_each_content(site, source, python):
    del site.env["STOKEFS_CLUSTER"]
    script = """
import datasets, os
print(datasets.load_dataset(os.environ["STOKEFS_MOUNT"] + "/set")["train"][0]["word"])
"""

    def load():
        printed = site.run("run", "--stage", f"set={source}", "--", python, "-c", script).stdout
        return printed.strip(), len(list(site.root.glob("hub/**/*.arrow")))

    for word, conversions in [("first", 1), ("first", 1), ("other", 2)]:
        (source / "train.csv").write_text(f"word\n{word}\n")
        os.utime(source / "train.csv", (1e9, 1e9))  # So that only the path tells them apart.
        assert load() == (word, conversions)


@pytest.mark.parametrize("options", [[], ["--intercept"]], ids=["mounted", "intercepted"])
@pytest.mark.parametrize("heading", MAKERS)
def test_a_format_is_read_whole(cluster, source, python, heading, options):
    cluster.finish(cluster.spawn(python, "-c", MAKERS[heading], cwd=source))
    if options:
        outgrow_memory(source)  # So that its large files bypass the page cache.
    [recipe] = blocks(heading)
    words = ["run", *options, "--stage", f"set={source}", "--", python, "-c", recipe]
    assert cluster.run(*words).stdout == "500\n"


def test_the_chunks_of_hdf5_come_straight_from_the_stores(cluster, source, python):
    cluster.finish(cluster.spawn(python, "-c", MAKERS["HDF5"], cwd=source))
    outgrow_memory(source)
    script = '"$1" -c "$2" >&2 && "$0" stats "$STOKEFS_MOUNT" --json'
    job = ["sh", "-c", script, PROGRAM, python, *blocks("HDF5")]
    printed = cluster.run("run", "--intercept", "--stage", f"set={source}", "--", *job).stdout
    assert json.loads(printed)["bytes_intercepted"] > 0


def test_the_benchmark_reads_a_web_dataset(site, python):
    need_root("drop caches")
    words = ["--build", BUILD, "--dir", site.root, "--runs", 1, "--shrink", 100]
    bench = site.spawn(sys.executable, ROOT / "tests/bench/bench.py", *words, "--suite=webdataset")
    assert "DataLoader on WebDataset, 5 x memory, intercepted" in site.finish(bench).stdout


def test_a_writable_run_takes_what_is_written_beside_the_data(cluster, source):
    (source / "file").write_text("content")
    cluster.stage(source)
    cluster.env["PATH"] = f"{PROGRAM.parent}:{cluster.env['PATH']}"
    [recipe] = blocks("Tools that write beside their data")
    ran = cluster.finish(cluster.spawn("sh", "-ec", recipe))
    assert ran.stdout.split() == ["file", "labels.cache"]


def on_two_nodes(cluster, source, python, script):
    """Gives what it prints on each, and the names that they then see. They run at once."""
    cluster.stage(source)
    tops = [cluster.mount("--writable=changes", at=f"node{rank}") / "set" for rank in range(2)]
    ranks = [cluster.spawn(python, "-c", script, cwd=top) for top in tops]
    printed = [cluster.finish(rank).stdout.split()[-1] for rank in ranks]
    [names] = {frozenset(str(path.relative_to(top)) for path in top.rglob("*")) for top in tops}
    return printed, names


def test_hugging_face_keeps_its_cache_beside_a_writable_dataset(cluster, source, python):
    cluster.finish(cluster.spawn(python, "-c", MAKERS["Hugging Face datasets"], cwd=source))
    script = """
import datasets
mapped = datasets.load_from_disk(".").map(lambda row: {"size": len(row["text"])}, num_proc=2)
print(sum(mapped.shuffle(seed=1)["size"]))
"""
    printed, names = on_two_nodes(cluster, source, python, script)
    assert printed == [str(sum(300 * len(str(n)) for n in range(500)))] * 2
    assert any(name.startswith("cache-") and name.endswith(".arrow") for name in names)


@pytest.mark.parametrize("has_lock_file", [True, False])
def test_lmdb_s_readers_use_their_lock_file(cluster, source, python, has_lock_file):
    cluster.finish(cluster.spawn(python, "-c", MAKERS["LMDB"], cwd=source))
    if not has_lock_file:
        (source / "lock.mdb").unlink()
    script = """
import lmdb, multiprocessing, time
def count(_):
    with lmdb.open(".", readonly=True) as database:
        for _ in range(20):
            with database.begin() as reader:
                found = sum(len(value) == 9000 for _, value in reader.cursor())
                time.sleep(0.01)
    return found
with multiprocessing.get_context("fork").Pool(3) as workers:
    print(min(workers.map(count, range(12), 1)))
"""
    assert on_two_nodes(cluster, source, python, script) == (["500"] * 2, {"data.mdb", "lock.mdb"})


def test_ultralytics_makes_its_labels_cache_and_finds_it_again(cluster, source):
    python = tool("--own", "yolo", "python", "ultralytics", "pytorch-cpu", "torchvision=*=cpu*")
    python = python.replace("bin/yolo", "bin/python")
    cluster.env |= {"YOLO_OFFLINE": "true", "YOLO_CONFIG_DIR": str(cluster.root)}
    maker = """
import pathlib, PIL.Image
for folder in ["images", "labels"]:
    pathlib.Path(folder).mkdir()
for number in range(200):
    PIL.Image.new("RGB", (64, 64), number).save(f"images/{number}.jpg")
    pathlib.Path(f"labels/{number}.txt").write_text("0 0.5 0.5 0.2 0.2")
"""
    cluster.finish(cluster.spawn(python, "-c", maker, cwd=source))
    cluster.stage(source)
    script = """
import os, sys
from ultralytics.data import YOLODataset
data = {"names": {0: "a"}, "channels": 3}
samples = YOLODataset(sys.argv[1] + "/images", data=data, augment=False, cache="disk")
print(sum(len(sample["cls"]) for sample in samples), os.stat("labels.cache").st_mtime_ns)
"""
    tops = [cluster.mount("--writable=changes", at=f"node{rank}") / "set" for rank in range(2)]

    def scan(top):
        """The cache holds a hash of the files' paths, which are the same on a job's nodes."""
        link = cluster.root / "data"
        link.unlink(missing_ok=True)
        link.symlink_to(top)
        return cluster.finish(cluster.spawn(python, "-c", script, link, cwd=top)).stdout.split()[
            -2:
        ]

    first, second = map(scan, tops)
    assert first == second
    assert first[0] == "200"
    assert len(list(tops[1].glob("images/*.npy"))) == 200
