#!/bin/bash
# A DaskJob for the Dask operator: ./kubernetes.sh cpu|gpu [SCORE_OPTION...]. Run it again to resume.
set -euo pipefail
source "$(dirname "$0")/cluster.sh"

# Edit these. The image has bash, gpu_blur with the s3 extra, and for GPUs a CUDA extra.
IMAGE=${IMAGE:-registry.example/gpu-blur:latest}
INPUT=${INPUT:-s3://bucket/photos} OUT=${OUT:-s3://bucket/blur-scores}
WORKERS=${WORKERS:-8} SERVICE_ACCOUNT=${SERVICE_ACCOUNT:-default}
HOURS=${HOURS:-4} # The job is stopped after this long.

# The operator accepts limits only as strings.
case ${1:-} in
cpu) DEVICE=cpu WORKER='dask worker --nthreads 1' LIMITS='{cpu: "1", memory: "3Gi"}' ;;
gpu) DEVICE=cuda WORKER='gpu-blur gpu-workers' LIMITS='{cpu: "16", memory: "32Gi", nvidia.com/gpu: "1"}' ;;
*) sed -n 2p "$0" >&2 && exit 2 ;;
esac

keys=$(mktemp -d)
trap 'rm -r "$keys"' EXIT
make_tls_keys "$keys"
use_tls_keys /tls
set_resume_command "IMAGE INPUT OUT WORKERS SERVICE_ACCOUNT HOURS" "$0" "$@"
# In the foreground, or the operator would find the old cluster and pod, and make no new ones.
kubectl delete --ignore-not-found --cascade=foreground --timeout=10m \
    daskjob/gpu-blur secret/gpu-blur-tls configmap/gpu-blur-dask
kubectl create secret generic gpu-blur-tls --from-file "$keys"
# The user's paths travel as quoted words in a variable, so that YAML never interprets them.
GPU_BLUR_ARGUMENTS=$(printf '%q ' "$INPUT" -o "$OUT" --device "$DEVICE" "${@:2}")
export GPU_BLUR_ARGUMENTS
kubectl create configmap gpu-blur-dask \
    --from-env-file <(env | grep -E '^(DASK_(DISTRIBUTED|LOGGING)__|MALLOC_|GPU_BLUR_(ARGUMENTS|RESUME_COMMAND)=)')
DEADLINE_SECONDS=$((HOURS * 3600))
manifest=$(<"$JOBS_DIR/kubernetes.yaml")
for name in IMAGE WORKERS SERVICE_ACCOUNT WORKER LIMITS DEADLINE_SECONDS; do
    manifest=${manifest//"\${$name}"/"${!name}"}
done
kubectl apply -f - <<<"$manifest"
