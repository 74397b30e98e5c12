"""Reads a tree as Python programs do, in 4 processes. It prints what reader.cpp prints.

python_reader.py PATTERN TREE seed=NUMBER
"""

import json
import multiprocessing
import os
import random
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any

PROCESSES = 4
BATCH = 32

Totals = tuple[int, int, int]  # Files, bytes, and a sum of some of those.


def totals_of(samples: Iterable[bytes]) -> Totals:
    files = size = checksum = 0
    for sample in samples:
        files += 1
        size += len(sample)
        checksum += int.from_bytes(sample[:8], "little") + int.from_bytes(sample[-8:], "little")
    return files, size, checksum


def summed(parts: Iterable[Totals]) -> Totals:
    files, size, checksum = map(sum, zip(*parts, strict=True))
    return files, size, checksum


def listed(tree: str, seed: int) -> list[str]:
    paths = sorted(os.path.join(top, name) for top, _, names in os.walk(tree) for name in names)
    random.Random(seed).shuffle(paths)
    return paths


def content_of(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def read_files(paths: list[str]) -> Totals:
    return totals_of(map(content_of, paths))


def plain_files() -> Callable[[str, int], Totals]:
    def epoch(tree: str, seed: int) -> Totals:
        paths = listed(tree, seed)
        with multiprocessing.get_context("fork").Pool(PROCESSES) as pool:
            return summed(pool.map(read_files, [paths[i::PROCESSES] for i in range(PROCESSES)]))

    return epoch


def image_folder() -> Callable[[str, int], Totals]:
    """The images are decoded and cropped, and the crops are what is counted."""
    import torch
    from torchvision import datasets, transforms

    def epoch(tree: str, seed: int) -> Totals:
        torch.manual_seed(seed)
        crop = transforms.Compose([transforms.CenterCrop(224), transforms.PILToTensor()])
        loader = torch.utils.data.DataLoader(
            datasets.ImageFolder(tree, crop), BATCH, shuffle=True, num_workers=PROCESSES
        )
        return summed(
            (len(images), images.numel(), int(images[:, :, 0].sum())) for images, _ in loader
        )

    return epoch


def web_dataset() -> Callable[[str, int], Totals]:
    """Nothing is decoded, and each worker counts its own batches."""
    import torch
    import webdataset

    def count(batch: list[Any]) -> Totals:
        return totals_of(sample["bin"] for sample in batch)

    def epoch(tree: str, seed: int) -> Totals:
        shards = webdataset.WebDataset(listed(tree, seed), shardshuffle=False)
        return summed(
            torch.utils.data.DataLoader(shards, BATCH, num_workers=PROCESSES, collate_fn=count)
        )

    return epoch


PATTERNS = {"python": plain_files, "image_folder": image_folder, "web_dataset": web_dataset}


def main(pattern: str, tree: str, seed: str) -> None:
    epoch = PATTERNS[pattern]()  # Its imports are not timed.
    start = time.perf_counter()
    files, size, checksum = epoch(tree, int(seed.removeprefix("seed=")))
    seconds = time.perf_counter() - start
    totals = {"files": files, "bytes": size, "sum": checksum}
    print(json.dumps({"seconds": seconds, "utilisation": 0, **totals}))


if __name__ == "__main__":
    main(*sys.argv[1:])
