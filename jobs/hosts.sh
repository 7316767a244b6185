#!/bin/bash
# A few hosts by hand, with a shared home folder (or copy ~/.gpu-blur-cluster to each).
#   on the first host:   ./hosts.sh score INPUT -o OUT [--device cuda]
#   on each CPU host:    ./hosts.sh cpu-workers [N]
#   on each GPU host:    ./hosts.sh gpu-workers
set -euo pipefail
source "$(dirname "$0")/cluster.sh"

case ${1:-} in
score)
    start_scheduler
    gpu-blur "$@" --scheduler "$SCHEDULER_FILE"
    ;;
cpu-workers | gpu-workers)
    until [[ -s $SCHEDULER_FILE ]]; do sleep 1; done
    use_tls_keys "$CLUSTER_DIR"
    [[ $1 == gpu-workers ]] && exec dask cuda worker "${WORKER_OPTIONS[@]}" --nthreads 2
    exec dask worker "${WORKER_OPTIONS[@]}" --nworkers "${2:-$(nproc)}" --nthreads 1
    ;;
*)
    sed -n 2,5p "$0" >&2
    exit 2
    ;;
esac
