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
DONE = 20  # Batches before a checkpoint.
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


def lightning_kit():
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

    def fit(each, ckpt_path=None, **options):
        quiet = dict.fromkeys(["logger", "enable_progress_bar", "enable_checkpointing"], False)
        options = {"devices": 2, "strategy": "ddp", "max_epochs": 2} | quiet | options
        model, trainer = Model(), lightning.Trainer(**options)
        trainer.fit(model, each, ckpt_path=ckpt_path)
        return model.seen

    return lightning, fit


def under_lightning():
    _, fit = lightning_kit()
    for name, each in loaders().items():  # They are all built before there is a process group.
        report(name, fit(each))


def packs(epoch=0, start=0):
    sampler = PackShuffleSampler(stokefs.Dataset("set"))
    sampler.set_epoch(epoch, start)
    return sampler


def resuming_under_lightning():
    lightning, fit = lightning_kit()

    class Saver(lightning.Callback):
        def on_train_batch_end(self, trainer, *_):
            if trainer.global_step == DONE:
                trainer.save_checkpoint("saved.ckpt")

    class Twins(lightning.pytorch.strategies.DDPStrategy):
        """As one with tensor parallelism across both ranks has it."""

        @property
        def distributed_sampler_kwargs(self):
            return {"num_replicas": 1, "rank": 0}

    report("whole", fit(loader(packs()), callbacks=[Saver()]))
    report("resumed", fit(loader(packs(0, DONE * BATCH)), "saved.ckpt"))
    report("twins", fit(loader(packs()), strategy=Twins()))


def resuming_under_accelerate():
    import accelerate

    def two_epochs(start, loader_epoch=3):
        sampler = packs()
        prepared = accelerate.Accelerator(cpu=True).prepare(loader(sampler))
        prepared.set_epoch(loader_epoch)
        sampler.set_epoch(3, start)
        return [[index for batch in prepared for index in batch.tolist()] for _ in range(2)]

    report("whole", two_epochs(0))
    report("resumed", two_epochs(DONE * BATCH))
    report("counting from 0", two_epochs(DONE * BATCH, loader_epoch=0))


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
        "resuming lightning": resuming_under_lightning,
        "resuming accelerate": resuming_under_accelerate,
        "reading": reading_under_accelerate,
    }[sys.argv[1]]()
