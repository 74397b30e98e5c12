#!/usr/bin/env bash
# With burst_buffer.lua, the dataset is staged before the job is given nodes, and the volume is
# drained after it has left them.
#
#BB_LUA stage imagenet /slow/imagenet
#BB_LUA scratch run7 /project/run7
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
set -euo pipefail

trap : TERM
srun stokefs run --dataset "$STOKEFS_DATASETS" --scratch run7 -- "$@"
