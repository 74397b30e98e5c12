"""Saves with PyTorch's tools in one folder and loads from another: checkpoint.py SAVE LOAD RANK"""

import sys
from pathlib import Path

import safetensors.torch
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp


def state(seed):
    torch.manual_seed(seed)
    return {f"layer{number}": torch.rand(700, 300 * number + 1) for number in range(6)}


def check(loaded):
    assert all(torch.equal(loaded[name], tensor) for name, tensor in state(1).items())


def main(save, load, rank):
    dist.init_process_group("gloo", f"file://{save}/rendezvous", rank=rank, world_size=2)
    torch.save(state(1), save / f"{rank}.pt")
    safetensors.torch.save_file(state(1), save / f"{rank}.safetensors")
    dcp.save(state(1), checkpoint_id=save / "sharded")
    dist.barrier()

    check(torch.load(load / f"{rank}.pt"))
    check(torch.load(load / f"{rank}.pt", mmap=True))
    check(safetensors.torch.load_file(load / f"{rank}.safetensors"))
    dcp.load(loaded := state(2), checkpoint_id=load / "sharded")
    check(loaded)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
