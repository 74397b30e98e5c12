"""Reads a random batch: python read_batch.py NAME"""

import random
import sys

import stokefs

dataset = stokefs.Dataset(sys.argv[1])
indices = random.sample(range(len(dataset)), min(len(dataset), 8))
for index, content in zip(indices, dataset.read_batch(indices), strict=True):
    print(dataset.path(index), len(content))
