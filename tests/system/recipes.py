"""The code in docs/recipes.md, as it stands there. Run it with tests/run recipes."""

import json
import os
import re
import shutil
import sys

import pytest
from harness import BUILD, PROGRAM, ROOT, need, need_root, tool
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


@pytest.mark.parametrize("number", [0, 1], ids=["the kernel's", "fuse-overlayfs"])
def test_an_overlay_takes_what_is_written_beside_the_data(cluster, source, number):
    need(shutil.which("fuse-overlayfs"), "there is no fuse-overlayfs")
    (source / "file").write_text("content")
    recipe = blocks("Tools that write beside their data")[number]
    ran = cluster.run(
        "run", "--stage", f"set={source}", "--", "sh", "-ec", recipe, cwd=cluster.root
    )
    assert ran.stdout.split() == ["file", "labels.cache"]
    assert (cluster.root / "changes/labels.cache").read_text() == "cached\n"
