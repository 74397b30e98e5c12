"""Checks PrefetchSampler on FOLDER, which may be on a mount, and reads one rank's share of 4."""

import itertools
import pickle
import random
import sys
from pathlib import Path

import torch
from stokefs.torch import PrefetchSampler
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, RandomSampler


class Files(torch.utils.data.Dataset):
    def __init__(self, paths):
        self.paths = paths

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return len(self.paths[index].read_bytes())


def failing():
    yield from [3, 1, 10**9, "x"]
    raise KeyError("its own")


def reusing():
    batch = []
    for index in range(5):
        batch[:] = [index, index + 1]
        yield batch


def check_indices(paths):
    order = list(range(len(paths))) * 5
    for inner in [RandomSampler(order), BatchSampler(RandomSampler(paths), 7, False), [], order]:
        outcomes = []
        for sampler in [inner, pickle.loads(pickle.dumps(PrefetchSampler(inner, paths)))]:
            torch.manual_seed(1)
            random.seed(1)
            outcomes.append((list(sampler), len(sampler), torch.rand(1), random.random()))
        assert outcomes[0] == outcomes[1]
    endless = PrefetchSampler(itertools.cycle([0, 1]), [(str(path), 0) for path in paths])
    assert list(itertools.islice(endless, 20_000)) == [0, 1] * 10_000
    assert [batch[0] for batch in PrefetchSampler(reusing(), paths)] == [0, 1, 2, 3, 4]
    got = []
    try:
        got.extend(PrefetchSampler(failing(), paths))
    except KeyError as error:
        got.append(error.args[0])
    assert got == [3, 1, 10**9, "x", "its own"]


def read_share(paths):
    sampler = PrefetchSampler(DistributedSampler(paths, 4, 1), paths)
    sampler.set_epoch(3)
    sampler.seed = 7
    assert (sampler.sampler.epoch, sampler.sampler.seed) == (3, 7)
    loader = DataLoader(Files(paths), batch_size=32, sampler=sampler, num_workers=3)
    print(sum(int(sizes.sum()) for sizes in loader))


if __name__ == "__main__":
    {"indices": check_indices, "share": read_share}[sys.argv[1]](
        sorted(Path(sys.argv[2]).glob("*/*"))
    )
