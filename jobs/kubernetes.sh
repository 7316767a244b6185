#!/bin/bash
# A DaskJob for the Dask operator: ./kubernetes.sh cpu|gpu. Run it again to resume.
set -euo pipefail
source "$(dirname "$0")/cluster.sh"

# Edit these. The image has gpu_blur with the s3 extra, and for GPUs a CUDA extra.
IMAGE=${IMAGE:-registry.example/gpu-blur:latest}
INPUT=${INPUT:-s3://bucket/photos} OUT=${OUT:-s3://bucket/blur-scores}
WORKERS=${WORKERS:-8} SERVICE_ACCOUNT=${SERVICE_ACCOUNT:-default}

case ${1:-} in
cpu) DEVICE=cpu WORKER='dask worker --nthreads 1' LIMITS='{cpu: 1, memory: 3Gi}' ;;
gpu) DEVICE=cuda WORKER='dask cuda worker --nthreads 2' LIMITS='{cpu: 16, memory: 32Gi, nvidia.com/gpu: 1}' ;;
*) sed -n 2p "$0" >&2 && exit 2 ;;
esac

keys=$(mktemp -d)
trap 'rm -r "$keys"' EXIT
make_tls_keys "$keys"
use_tls_keys /tls
kubectl delete --ignore-not-found daskjob/gpu-blur secret/gpu-blur-tls configmap/gpu-blur-dask
kubectl create secret generic gpu-blur-tls --from-file "$keys"
kubectl create configmap gpu-blur-dask --from-env-file <(env | grep -E '^(DASK_DISTRIBUTED__|MALLOC_)')
manifest=$(<"$(dirname "$0")/kubernetes.yaml")
for name in IMAGE INPUT OUT WORKERS SERVICE_ACCOUNT DEVICE WORKER LIMITS; do
    manifest=${manifest//"\$$name"/"${!name}"}
done
kubectl apply -f - <<<"$manifest"
