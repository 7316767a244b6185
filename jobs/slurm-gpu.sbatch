#!/bin/bash
# One Dask cluster with several workers for each GPU. Submit it from this folder, and again to resume.
# Arguments after the file's name go to `gpu-blur score`.
#SBATCH --job-name=gpu-blur
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=64
#SBATCH --mem=128G
#SBATCH --time=04:00:00
#SBATCH --requeue
set -euo pipefail

# Edit these, and activate the environment that has gpu_blur with a CUDA extra.
INPUT=${INPUT:-/data/photos}
OUT=${OUT:-/data/blur-scores}

source "$SLURM_SUBMIT_DIR/cluster.sh"
set_slurm_resume_command "INPUT OUT CLUSTER_HOST" "$@"
start_scheduler
srun --cpus-per-task "$SLURM_CPUS_PER_TASK" --kill-on-bad-exit=0 --wait=0 \
    "$JOBS_DIR/hosts.sh" gpu-workers &
gpu-blur score "$INPUT" -o "$OUT" --device cuda --scheduler "$SCHEDULER_FILE" "$@"
