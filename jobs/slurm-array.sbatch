#!/bin/bash
# CPU nodes with no scheduler between them: each task scores its share into one OUT.
# Submit it again to resume. The array must count from 0.
#SBATCH --job-name=gpu-blur
#SBATCH --array=0-15
#SBATCH --cpus-per-task=32
#SBATCH --mem-per-cpu=1G
#SBATCH --time=04:00:00
#SBATCH --requeue
set -euo pipefail

# Edit these, and activate the environment that has gpu_blur.
INPUT=${INPUT:-/data/photos}
OUT=${OUT:-/data/blur-scores}

exec gpu-blur score "$INPUT" -o "$OUT" --device cpu --shard "$SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_COUNT"
