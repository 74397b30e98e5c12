"""What a pack shuffle costs in accuracy, on Fashion-MNIST (Zalando Research, MIT licence).

Stages the training set as class folders on the cluster in $STOKEFS_CLUSTER, trains a small network
in each order, and prints a table. docs/library.md has the method.
"""

import gzip
import io
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import mean, stdev
from typing import Any

import stokefs.torch
import torch
from PIL import Image
from report import table

DATA = Path("/usr/share/datasets/fashion-mnist")
SIDE = 28
SEEDS = range(5)
EPOCHS = 3
BATCH = 128
WINDOWS = [None, 256, 128, 64, 16, 4]  # None is a full shuffle.
FILE_BYTES = {"PNGs as they are": 0, "Padded to 16 KiB": 16 << 10}


def load(part: str) -> tuple[Any, Any]:
    pixels = gzip.decompress((DATA / f"{part}-images-idx3-ubyte.gz").read_bytes())[16:]
    labels = gzip.decompress((DATA / f"{part}-labels-idx1-ubyte.gz").read_bytes())[8:]
    images = torch.frombuffer(bytearray(pixels), dtype=torch.uint8).view(-1, SIDE * SIDE)
    return images, torch.tensor(list(labels))


def stage(name: str, file_bytes: int) -> None:
    root = Path(tempfile.mkdtemp(dir="/var/tmp"))
    try:
        for number, (pixels, label) in enumerate(zip(*load("train"), strict=True)):
            made = io.BytesIO()
            Image.frombytes("L", (SIDE, SIDE), pixels.numpy().tobytes()).save(made, "png")
            (folder := root / f"class{int(label)}").mkdir(exist_ok=True)
            (folder / f"{number:05}.png").write_bytes(made.getvalue().ljust(file_bytes, b"\0"))
        subprocess.run(["stokefs", "stage", root, name], check=True, capture_output=True)
    finally:
        shutil.rmtree(root)


def orders(dataset: Any, window: int | None, seed: int) -> Iterator[Any]:
    sampler = stokefs.torch.PackShuffleSampler(dataset, seed=seed, window=window)
    for epoch in range(EPOCHS):
        sampler.set_epoch(epoch)
        yield torch.tensor(list(sampler)) if window else torch.randperm(len(dataset))


def accuracy(train: tuple[Any, Any], test: tuple[Any, Any], epochs: Iterator[Any]) -> float:
    layers = [torch.nn.Linear(SIDE * SIDE, 128), torch.nn.ReLU(), torch.nn.Linear(128, 10)]
    model = torch.nn.Sequential(*layers)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    batches = [batch for order in epochs for batch in order.split(BATCH)]
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, len(batches))
    for batch in batches:
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(train[0][batch] / 255), train[1][batch]).backward()
        optimiser.step()
        schedule.step()
    return 100 * float((model(test[0] / 255).argmax(1) == test[1]).float().mean())


def column(name: str) -> Iterator[str]:
    dataset = stokefs.torch.ImageFolder(name, loader=lambda file: Image.open(file).tobytes())
    samples = dataset.__getitems__(list(range(len(dataset))))
    pixels = torch.frombuffer(bytearray(b"".join(each for each, _ in samples)), dtype=torch.uint8)
    train, test = (pixels.view(-1, SIDE * SIDE), torch.tensor(dataset.targets)), load("t10k")
    for window in WINDOWS:
        results = []
        for seed in SEEDS:
            torch.manual_seed(seed)
            results.append(accuracy(train, test, orders(dataset, window, seed)))
        yield f"{mean(results):.2f} ± {stdev(results):.2f}"


def main() -> None:
    torch.set_num_threads(1)
    columns = [[f"Windows of {window}" if window else "Full shuffle" for window in WINDOWS]]
    for file_bytes in FILE_BYTES.values():
        name = f"fashion-accuracy-{file_bytes}"
        stage(name, file_bytes)
        try:
            columns.append(list(column(name)))
        finally:
            subprocess.run(["stokefs", "rm", "--force", name], check=True, capture_output=True)
    rows = [list(row) for row in zip(*columns, strict=True)]
    print(table([["Test accuracy, %", *FILE_BYTES], *rows]))


if __name__ == "__main__":
    main()
