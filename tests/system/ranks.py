"""One of two ranks, which prints the indices that a framework gives it: ranks.py FRAMEWORK TREE

For each way to build a DataLoader there is a line of JSON, with a list for each of two epochs.
"""

import json
import os
import sys
from pathlib import Path

import stokefs
import torch
from stokefs.torch import PackShuffleSampler, PrefetchSampler
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, RandomSampler

BATCH = 8
RANK = int(os.environ["RANK"])
PATHS = sorted(Path(sys.argv[2]).glob("*/*"))
INDICES = range(len(PATHS))


def share():
    return DistributedSampler(INDICES, 2, RANK)


def loader(sampler):
    return DataLoader(INDICES, BATCH, sampler=sampler)


def loaders():
    return {
        "packs": loader(PackShuffleSampler(stokefs.Dataset("set"))),
        "packs by rank": loader(PackShuffleSampler(stokefs.Dataset("set"), 2, RANK)),
        "planned packs": loader(PrefetchSampler(PackShuffleSampler(stokefs.Dataset("set")), PATHS)),
        "planned share": loader(PrefetchSampler(share(), PATHS)),
        "planned shuffle": loader(PrefetchSampler(RandomSampler(INDICES), PATHS)),
    }


def report(name, epochs):
    print(json.dumps({"name": name, "epochs": epochs}), flush=True)


def under_lightning():
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight, self.seen = torch.nn.Parameter(torch.ones(1)), [[], []]

        def training_step(self, batch, _):
            self.seen[self.current_epoch] += batch.tolist()
            return self.weight.sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    # They are all built before there is a process group.
    for name, each in loaders().items():
        model = Model()
        quiet = dict.fromkeys(["logger", "enable_progress_bar", "enable_checkpointing"], False)
        trainer = lightning.Trainer(devices=2, strategy="ddp", max_epochs=2, **quiet)
        trainer.fit(model, each)
        report(name, model.seen)


def under_accelerate():
    import accelerate

    for option in ["even_batches", "split_batches", "dispatch_batches", "use_seedable_sampler"]:
        settings = accelerate.DataLoaderConfiguration(**{option: True})
        accelerator = accelerate.Accelerator(cpu=True, dataloader_config=settings)
        if option == "use_seedable_sampler":  # Trainer's choice, which needs one seed for all.
            torch.manual_seed(0)
        ways = loaders()
        for name, inner in {"share": share(), "shuffle": RandomSampler(INDICES)}.items():
            batches = PrefetchSampler(BatchSampler(inner, BATCH, False), PATHS)
            ways[f"planned batches of a {name}"] = DataLoader(INDICES, batch_sampler=batches)
        for name, each in ways.items():
            prepared = accelerator.prepare(each)
            epochs = [[batch.tolist() for batch in prepared] for _ in range(2)]
            assert len(epochs[0]) == len(prepared), name
            report(f"{name} {option}", [sum(epoch, []) for epoch in epochs])


def reading_under_accelerate():
    import accelerate

    settings = accelerate.DataLoaderConfiguration(use_seedable_sampler=True)  # As Trainer has it.
    accelerator = accelerate.Accelerator(cpu=True, dataloader_config=settings)
    prepared = accelerator.prepare(loader(PrefetchSampler(share(), PATHS)))
    for batch in prepared:
        for index in batch.tolist():
            PATHS[index].read_bytes()


if __name__ == "__main__":
    torch.manual_seed(RANK)
    {
        "lightning": under_lightning,
        "accelerate": under_accelerate,
        "reading": reading_under_accelerate,
    }[sys.argv[1]]()
