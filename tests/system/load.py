"""Compares stokefs.torch with torchvision on FOLDER, which is staged as "set"."""

import os
import sys

import stokefs.torch
import torch
import torchvision
from torch.utils.data import DataLoader, Subset


def check_loaders(ours, theirs):
    for context in [None, "fork", "spawn"]:
        batches = []
        for dataset in [ours, theirs]:
            workers = (
                {"num_workers": 2, "multiprocessing_context": context}
                if context and dataset is ours
                else {}
            )
            order = torch.randperm(len(ours), generator=torch.Generator().manual_seed(1)).tolist()
            batches.append(list(DataLoader(dataset, batch_size=16, sampler=order, **workers)))
        for (pixels, labels), (their_pixels, their_labels) in zip(*batches, strict=True):
            assert torch.equal(pixels, their_pixels)
            assert torch.equal(labels, their_labels)
    raw = DataLoader(ours.files, batch_size=50, num_workers=2)
    assert [content for batch in raw for content in batch] == list(ours.files)


def check_sampler(dataset):
    samplers = [
        stokefs.torch.PackShuffleSampler(dataset, 3, rank, seed=5, window=2) for rank in range(3)
    ]
    orders = [list(sampler) for sampler in samplers]
    each = len(torch.utils.data.DistributedSampler(dataset, 3, 0))
    assert [len(order) for order in orders] == [len(sampler) for sampler in samplers] == [each] * 3
    assert set().union(*orders) == set(range(len(dataset)))
    sampler = samplers[1]
    sampler.set_epoch(1)
    assert list(sampler) != orders[1]
    sampler.set_epoch(0, start=7)
    assert (list(sampler), len(sampler)) == (orders[1][7:], each - 7)


def check_subclasses(folder):
    def find_classes(_self, _directory):
        return ["a", "B"], {"a": 0, "B": 7}

    ours, theirs = (
        type("Chosen", (module.ImageFolder,), {"find_classes": find_classes})(f"{top}/train")
        for module, top in [(stokefs.torch, "set"), (torchvision.datasets, folder)]
    )
    assert ours.targets == theirs.targets == [label for _, label in ours]
    refusals = []
    for mistake in [
        lambda: setattr(ours, "samples", []),
        lambda: stokefs.torch.ImageFolder(folder),
        lambda: stokefs.torch.ImageFolder(
            "set/train", is_valid_file=lambda path: "notes" in path, allow_empty=True
        )[0],
    ]:
        try:
            mistake()
        except (AttributeError, ValueError, OSError) as error:
            refusals.append(str(error))
    for refusal, words in zip(refusals, ["Subset", "is a path", "train/a/notes.txt"], strict=True):
        assert words in refusal


def main(folder):
    check_subclasses(folder)
    transform = torchvision.transforms.ToTensor()
    for options in [{"is_valid_file": lambda path: "7" not in os.path.basename(path)}, {}]:
        ours = stokefs.torch.ImageFolder("set/train", transform, **options)
        theirs = torchvision.datasets.ImageFolder(f"{folder}/train", transform, **options)
        assert (ours.classes, ours.class_to_idx) == (theirs.classes, theirs.class_to_idx)
        assert ours.targets == theirs.targets
        assert ours.samples == [
            (path.replace(folder, "set"), label) for path, label in theirs.samples
        ]
    check_loaders(ours, theirs)
    for dataset in [ours, ours.files, Subset(ours, list(range(5, len(ours), 3)))]:
        check_sampler(dataset)
    print(torch.__version__)


if __name__ == "__main__":
    main(sys.argv[1])
