"""A job that keeps its last two checkpoints, and a check of what a target holds of them."""

import shutil

from harness import KIB, MIB
from trees import noise

SIZES = [3, 40 * KIB, 2 * MIB + 1, 900]


def shards_of(step):
    return {f"shard{number}": noise(size, step) for number, size in enumerate(SIZES)}


def save(root, step):
    """Odd ones are renamed into place. The marker comes last, and goes first."""
    folder = root / (f"step{step}.tmp" if step % 2 else f"step{step}")
    folder.mkdir()
    for name, content in shards_of(step).items():
        (folder / name).write_bytes(content)
    (folder / "DONE").write_text(str(step))
    if step % 2:
        folder.rename(root / f"step{step}")
    if (root / f"step{step - 2}").exists():
        (root / f"step{step - 2}/DONE").unlink()
        shutil.rmtree(root / f"step{step - 2}")


def whole_steps(contents):
    """Of files' contents by path. Fails if a file is torn, or a marker lacks a shard."""
    whole = set()
    for path, content in contents.items():
        folder, _, name = path.partition("/")
        if folder.startswith("step"):
            step = int(folder.removeprefix("step").removesuffix(".tmp"))
            shards = shards_of(step)
            assert content == shards.get(name, b"%d" % step), f"{path} is torn"
            if name == "DONE":
                assert all(f"{folder}/{each}" in contents for each in shards), f"{path} is alone"
                whole.add(step)
    return whole
