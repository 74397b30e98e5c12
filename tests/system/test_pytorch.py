"""Unchanged PyTorch trains from a mount, on Fashion-MNIST (Zalando Research, MIT licence)."""

import gzip
import importlib.util
import json
import sys
from pathlib import Path

import pytest
from harness import need

DATA = Path("/usr/share/datasets/fashion-mnist")
SIDE = 28


def write_class_folders(root):
    from PIL import Image

    pixels = gzip.decompress((DATA / "t10k-images-idx3-ubyte.gz").read_bytes())[16:]
    labels = gzip.decompress((DATA / "t10k-labels-idx1-ubyte.gz").read_bytes())[8:]
    for number, label in enumerate(labels):
        (root / f"class{label}").mkdir(exist_ok=True)
        image = Image.frombytes(
            "L", (SIDE, SIDE), pixels[number * SIDE**2 : (number + 1) * SIDE**2]
        )
        image.save(root / f"class{label}/{number:05}.png")


@pytest.mark.slow
def test_training_sees_the_same_batches_as_from_the_source(cluster, source):
    need(DATA.is_dir(), "the package dataset-fashion-mnist is not installed")
    need(importlib.util.find_spec("torchvision"), "python3-torchvision is not installed")
    write_class_folders(source)
    assert cluster.json("stage", source, "fashion")["files"] == 10_000

    def train(folder):
        process = cluster.spawn(sys.executable, Path(__file__).with_name("train.py"), folder)
        return json.loads(cluster.finish(process).stdout)

    mounted = train(cluster.mount() / "fashion")
    assert mounted == train(source)
    assert (len(mounted["classes"]), len(set(mounted["batches"]))) == (10, 200)
    assert mounted["losses"][-1] < mounted["losses"][0] / 2
