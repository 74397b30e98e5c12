"""One rank of the swarm suite: rank.py WAY FILE...

It says when it is ready, starts at the next line of input, and prints what it has read.
"""

import json
import sys
import time
import zlib
from collections.abc import Callable, Iterator

READ_BYTES = 1 << 20
SAMPLE_BYTES = 4096
LARGEST_TENSOR_BYTES = 32 << 20


def by_read(path: str) -> Iterator[int]:
    memory = memoryview(bytearray(READ_BYTES))
    with open(path, "rb", buffering=0) as file:
        while count := file.readinto(memory):
            yield zlib.crc32(memory[: min(count, SAMPLE_BYTES)])


def with_safetensors() -> Callable[[str], Iterator[int]]:
    import torch
    from safetensors.torch import load_file

    torch.set_num_threads(1)
    device = torch.zeros(LARGEST_TENSOR_BYTES, dtype=torch.uint8)  # In place of a GPU's memory.
    return lambda path: (
        int(device[: len(tensor)].copy_(tensor)[-1]) for tensor in load_file(path).values()
    )


def main() -> None:
    way, *paths = sys.argv[1:]
    load = with_safetensors() if way == "safetensors" else by_read
    print("ready", flush=True)
    sys.stdin.readline()
    began = last = time.perf_counter()
    longest_pause, total = 0.0, 0
    for path in paths:
        for sample in load(path):
            now = time.perf_counter()
            longest_pause, last, total = max(longest_pause, now - last), now, total + sample
    print(json.dumps({"seconds": last - began, "longest_pause": longest_pause, "sum": total}))


if __name__ == "__main__":
    main()
