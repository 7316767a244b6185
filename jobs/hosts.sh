#!/bin/bash
# A few hosts by hand, with a shared home folder (or copy ~/.gpu-blur-cluster to each).
#   on the first host:   ./hosts.sh score INPUT -o OUT [--device cuda]
#   on each CPU host:    ./hosts.sh cpu-workers [N]
#   on each GPU host:    ./hosts.sh gpu-workers
set -euo pipefail
source "$(dirname "$0")/cluster.sh"

case ${1:-} in
score)
    set_resume_command "CLUSTER_DIR CLUSTER_HOST" "$0" "$@"
    start_scheduler
    gpu-blur "$@" --scheduler "$SCHEDULER_FILE"
    ;;
cpu-workers)
    run_workers dask worker --nworkers "${2:-$(nproc)}" --nthreads 1 --preload-nanny "$HOOKS"
    ;;
gpu-workers)
    run_workers gpu-blur gpu-workers --preload-nanny "$HOOKS"
    ;;
*)
    sed -n 2,5p "$0" >&2
    exit 2
    ;;
esac
