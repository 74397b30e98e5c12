"""stokefs.torch under real DataLoaders, of Debian's PyTorch and of conda-forge's."""

import io
import os
import sys
from pathlib import Path

import pytest
from harness import BUILD, KIB, ROOT, current_python
from PIL import Image
from trees import make_files, noise, write_files


@pytest.fixture(params=["debian", "conda-forge"])
def python(request):
    return sys.executable if request.param == "debian" else current_python()


def image(seed):
    made = io.BytesIO()
    Image.frombytes("RGB", (40, 40), noise(4800, seed)).save(made, "png")
    return made.getvalue()


@pytest.fixture
def images(cluster, source):
    """With each way in which torchvision's order differs from the index's."""
    names = [
        f"{kind}/{number}.png" for kind in ["a", "a.b", "a b", "B", "é"] for number in range(120)
    ]
    names += ["a/sub/1.JPG", "a/sub.x/deep/2.jpeg", "a/sub-y/3.png", "a/z.png", "a/d.png/4.png"]
    names += ["é/é.png", "é/\U0001f600.png", os.fsdecode(b"\xc3\xa9/\xff.png")]
    write_files(source / "train", {name: image(os.fsencode(name)) for name in names})
    write_files(source, {"train/a/notes.txt": b"", "train/loose.png": b"", "pool/5.png": image(5)})
    (source / "train/B/link.png").symlink_to("../../pool/5.png")
    (source / "train/B/linked-folder").symlink_to("../a/sub")
    (source / "train/linked-class").symlink_to("../pool")
    os.link(source / "pool/5.png", source / "train/a/hard.png")
    cluster.stage(source)
    cluster.env |= {"STOKEFS_LIBRARY": str(BUILD), "PYTHONPATH": str(ROOT / "client/python")}
    return source


@pytest.mark.slow
def test_image_folder_and_the_sampler_match_torchvision(cluster, images, python):
    cluster.finish(cluster.spawn(python, Path(__file__).with_name("load.py"), images))


def test_the_example_runs(cluster, images):
    example = cluster.spawn(sys.executable, ROOT / "docs/examples/image_folder.py", "set/train")
    assert "epoch 1: 612 images of 6 classes" in cluster.finish(example).stdout


def test_a_class_that_is_a_link_out_of_the_dataset_is_an_error(cluster, images):
    (images / "train/cat").symlink_to("/data/cat")
    cluster.stage(images)
    example = cluster.spawn(sys.executable, ROOT / "docs/examples/image_folder.py", "set/train")
    assert "set/train/cat leads out" in cluster.finish(example, 1).stderr


@pytest.mark.alone  # A mount drops what it has fetched for a reader that stalls.
def test_a_prefetch_sampler_has_just_its_share_fetched_and_changes_no_index(
    cluster, source, python
):
    make_files(source, 8000, 4 * KIB)
    cluster.stage(source)
    cluster.env |= {"STOKEFS_LIBRARY": "absent", "PYTHONPATH": str(ROOT / "client/python")}

    def sample(*words):
        script = Path(__file__).with_name("sample.py")
        return cluster.finish(cluster.spawn(python, script, *words, cwd=cluster.root)).stdout

    share_bytes = 2000 * 4 * KIB
    assert int(sample("share", source)) == share_bytes
    mount = cluster.mount(at="a mount")
    sample("indices", source)
    assert cluster.json("stats", mount)["plans"] == 0
    (cluster.root / "link").symlink_to(mount / "set")
    assert int(sample("share", "link")) == share_bytes
    stats = cluster.json("stats", mount)
    assert share_bytes * 0.9 < stats["plan_bytes_fetched"] <= stats["bytes_fetched"]
    assert stats["bytes_fetched"] <= share_bytes * 1.05
    sample("indices", mount / "set")


def test_the_example_of_a_plan_runs(cluster, images):
    mount = cluster.mount()
    script = ROOT / "docs/examples/prefetch_sampler.py"
    example = cluster.spawn(sys.executable, script, mount / "set/train")
    assert "epoch 1: 612 images" in cluster.finish(example).stdout
    assert cluster.json("stats", mount)["plan_bytes_fetched"] > 0
