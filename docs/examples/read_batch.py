"""Reads a random batch: python read_batch.py NAME"""

import random
import sys

import stokefs

dataset = stokefs.Dataset(sys.argv[1])
indices = random.sample(range(len(dataset)), min(len(dataset), 8))
for place, content in enumerate(dataset.read_batch(indices)):
    print(dataset.path(indices[place]), len(content))
