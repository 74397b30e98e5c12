#!/usr/bin/env bash
# A job on a pool that is already running, whose cluster file or grant is in STOKEFS_CLUSTER.
#
#   sbatch standing-pool.sbatch DATASET-FOLDER CHECKPOINT-FOLDER COMMAND...
#
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --requeue
set -euo pipefail
source=$1 checkpoints=$2
shift 2

# Pre-emption signals this script too, and the job would end with it.
trap : TERM
srun stokefs run --stage "$(basename "$source")=$source" \
  --scratch "$(basename "$checkpoints")" --drain-to "$checkpoints" --drain-deletes -- "$@"
