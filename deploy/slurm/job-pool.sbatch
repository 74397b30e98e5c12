#!/usr/bin/env bash
# A job that makes a pool of its own nodes' SSDs. If it is requeued, it finds its checkpoints in
# $STOKEFS_SCRATCH again.
#
#   sbatch job-pool.sbatch SSD-FOLDER DATASET-FOLDER CHECKPOINT-FOLDER COMMAND...
#
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --requeue
set -euo pipefail
ssd=$1 source=$2 checkpoints=$3
shift 3

# With exec, there is no shell for a pre-emption to end before the drain is done.
exec stokefs run --pool "$ssd" --stage "data=$source" \
  --scratch out --drain-to "$checkpoints" --drain-deletes -- srun "$@"
