"""Checks that a StatefulDataLoader resumes over PrefetchSampler as without it: resume.py TREE"""

import itertools
import pickle
import sys
from pathlib import Path

import torch
from stokefs import _resuming
from stokefs.torch import PrefetchSampler
from torch.utils.data import DistributedSampler
from torchdata.stateful_dataloader import StatefulDataLoader
from torchdata.stateful_dataloader import sampler as stateful

PATHS = sorted(Path(sys.argv[1]).glob("*/*"))
INDICES = range(len(PATHS))
INNER = {
    "random": lambda: stateful.RandomSampler(INDICES),
    "stateful share": lambda: stateful.StatefulDistributedSampler(INDICES, 2, 1),
    "share": lambda: DistributedSampler(INDICES, 2, 1),
}


def loader(inner, wrap, workers, is_batched):
    if is_batched:
        batches = wrap(stateful.BatchSampler(inner(), 8, False))
        return StatefulDataLoader(INDICES, batch_sampler=batches, num_workers=workers)
    return StatefulDataLoader(INDICES, 8, sampler=wrap(inner()), num_workers=workers)


def epochs_with_breaks(breaks, *settings):
    """The first epoch is taken up again by a new loader after each of those many batches."""
    torch.manual_seed(1)
    current, seen = loader(*settings), []
    for count in breaks:
        seen += itertools.islice(current, count)
        state = pickle.dumps(current.state_dict())
        torch.manual_seed(2)
        current = loader(*settings)
        current.load_state_dict(pickle.loads(state))
    return [torch.cat([*seen, *current]).tolist(), torch.cat(list(current)).tolist()]


_resuming.DRAWS_BETWEEN_STATES = 50
for name, inner in INNER.items():
    for workers, is_batched, breaks in [(0, False, [3, 20]), (0, True, [7]), (2, False, [9, 1])]:
        bare, planned = (
            epochs_with_breaks(breaks, inner, wrap, workers, is_batched)
            for wrap in [lambda each: each, lambda each: PrefetchSampler(each, PATHS)]
        )
        assert planned == bare, (name, workers, is_batched)
        assert len(set(planned[0])) == len(planned[0]) == len(inner())
