"""One timed use of the Python package: library_client.py WAY NAME. Imports are not timed."""

import json
import random
import sys
from collections.abc import Callable
from functools import partial

import stokefs
from machine import timed

BATCH = 256


def epoch(way: str, name: str) -> None:
    dataset = stokefs.Dataset(name)
    if way == "pack":
        order = dataset.pack_shuffle(random.getrandbits(32)).tolist()
    else:
        random.shuffle(order := list(range(len(dataset))))
    for first in range(0, len(order), BATCH):
        dataset.read_batch(order[first : first + BATCH])


def main(way: str, name: str) -> None:
    step: Callable[[], object] = partial(epoch, way, name)
    if way == "torchvision":
        from torchvision.datasets import ImageFolder as Theirs

        step = partial(Theirs, name)
    elif way == "image_folder":
        from stokefs.torch import ImageFolder

        step = partial(ImageFolder, name)
    print(json.dumps({"seconds": timed(step)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
