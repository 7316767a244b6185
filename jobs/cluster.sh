# shellcheck shell=bash
# Sourced by the job files. A Dask scheduler runs any code it is sent, so none starts without TLS.

# make_tls_keys FOLDER: one throwaway certificate, which every member of the cluster shows and trusts.
make_tls_keys() {
    mkdir -p "$1" && chmod 700 "$1"
    (umask 077 && openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes \
        -days 30 -subj /CN=gpu-blur -keyout "$1/key.pem" -out "$1/cert.pem" 2>/dev/null)
}

# use_tls_keys FOLDER: Dask's own settings, for the scheduler, the workers and gpu-blur alike.
use_tls_keys() {
    export DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION=True
    export DASK_DISTRIBUTED__COMM__DEFAULT_SCHEME=tls
    export DASK_DISTRIBUTED__COMM__TLS__CA_FILE="$1/cert.pem"
    for role in SCHEDULER WORKER CLIENT; do
        export "DASK_DISTRIBUTED__COMM__TLS__${role}__CERT=$1/cert.pem"
        export "DASK_DISTRIBUTED__COMM__TLS__${role}__KEY=$1/key.pem"
    done
    # Dask's HTTP pages have no authentication.
    export DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES="[]" DASK_DISTRIBUTED__WORKER__HTTP__ROUTES="[]"
    # gpu-blur retries by itself, and has its own limit for a silent worker.
    export DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES=0 DASK_DISTRIBUTED__SCHEDULER__WORKER_TTL=None
    # With Dask's default, memory is returned after every image.
    export DASK_DISTRIBUTED__NANNY__PRE_SPAWN_ENVIRON__MALLOC_TRIM_THRESHOLD_=1073741824
    export MALLOC_MMAP_THRESHOLD_=33554432
    # Dask would keep its last thousand messages, each with a shard's listing.
    export DASK_DISTRIBUTED__ADMIN__LOW_LEVEL_LOG_LENGTH=0
    # At the default level, it logs a traceback even for a connection that closes normally.
    export DASK_LOGGING__DISTRIBUTED=${DASK_LOGGING__DISTRIBUTED:-warning}
}

# set_resume_command "NAME..." COMMAND...: what gpu-blur prints after "To resume:". It is COMMAND,
# run in the current folder, with those of the named variables that are set.
set_resume_command() {
    local name word words=()
    for name in $1; do
        [[ -z ${!name:-} ]] || words+=("$name=$(printf %q "${!name}")")
    done
    for word in "${@:2}"; do
        [[ $word == --overwrite ]] || words+=("$(printf %q "$word")")
    done
    GPU_BLUR_RESUME_COMMAND="cd $(printf %q "$PWD") && ${words[*]}"
    export GPU_BLUR_RESUME_COMMAND
}

# set_slurm_resume_command "NAME..." ARGUMENT...: the same, to submit this job again.
# For an array it is all SHARES, since `gpu-blur status` shows one command for the whole run.
set_slurm_resume_command() {
    local arguments=("${@:2}") file
    # $0 is only SLURM's copy of the file.
    file=$(scontrol show job "$SLURM_JOB_ID" | sed -n '0,/^ *Command=/s///p') || true
    file=${file:-JOB_FILE}
    set_resume_command "$1" sbatch --partition="$SLURM_JOB_PARTITION" \
        ${SLURM_JOB_ACCOUNT:+--account="$SLURM_JOB_ACCOUNT"} \
        ${SLURM_ARRAY_TASK_ID:+--array="0-$((SHARES - 1))"} \
        "${file%" ${arguments[*]}"}" "${arguments[@]}"
}

JOBS_DIR=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
HOOKS=$JOBS_DIR/cluster_hooks.py
# The keys and the scheduler's address are in a private folder that every host must see.
CLUSTER_DIR=${CLUSTER_DIR:-$HOME/.gpu-blur-cluster${SLURM_JOB_ID:+-$SLURM_JOB_ID}}
export CLUSTER_DIR SCHEDULER_FILE=$CLUSTER_DIR/scheduler.json
DASK_OPTIONS=(--scheduler-file "$SCHEDULER_FILE" --no-dashboard --dashboard-address 127.0.0.1:0)

# Starts a scheduler, which runs until the calling script ends. It listens on the address
# CLUSTER_HOST, or else on every interface. Each worker uses the interface that leads to it.
start_scheduler() {
    rm -f "$SCHEDULER_FILE"
    make_tls_keys "$CLUSTER_DIR"
    use_tls_keys "$CLUSTER_DIR"
    dask scheduler "${DASK_OPTIONS[@]}" --protocol tls --port 0 \
        ${CLUSTER_HOST:+--host "$CLUSTER_HOST"} 2> >(log_until_job_ends) &
    SCHEDULER_PID=$!
    trap stop_cluster EXIT
}

stop_cluster() {
    timeout 15 python "$HOOKS" 2>/dev/null || true
    rm -f "$CLUSTER_DIR"/{key,cert}.pem "$SCHEDULER_FILE"
    kill "$SCHEDULER_PID" 2>/dev/null || true
    wait_for_children || stop_children
    rmdir "$CLUSTER_DIR" 2>/dev/null || true
}

# Dask logs tracebacks for the connections that its own shutdown breaks. The key is removed first.
log_until_job_ends() {
    local line
    while IFS= read -r line; do
        [[ ! -e $CLUSTER_DIR/key.pem ]] || printf '%s\n' "$line" >&2
    done
}

# Fails if the calling script's background commands have not ended in 15 s.
wait_for_children() {
    local deadline=$((SECONDS + 15))
    while [[ $(jobs -pr) ]]; do
        ((SECONDS < deadline)) || return 1
        sleep 0.1
    done
}

stop_children() {
    jobs -pr | xargs -r kill 2>/dev/null || true
    wait_for_children || jobs -pr | xargs -r kill -KILL 2>/dev/null || true
}

# run_workers DASK_COMMAND...: runs this host's workers until the job ends.
# A Dask worker that loses its link to the scheduler ends for good, so it is started again.
run_workers() {
    local deadline=$((SECONDS + 3600)) starts=0
    until [[ -s $SCHEDULER_FILE ]]; do
        ((SECONDS < deadline)) || { echo "No scheduler wrote $SCHEDULER_FILE in an hour." >&2 && return 3; }
        sleep 1
    done
    use_tls_keys "$CLUSTER_DIR"
    trap stop_children EXIT
    while [[ -s $SCHEDULER_FILE ]]; do
        ((starts < 60)) || { echo "The workers on $HOSTNAME ended 60 times; giving up." >&2 && return 3; }
        ((starts++ == 0)) || echo "Starting the workers on $HOSTNAME again." >&2
        "$@" "${DASK_OPTIONS[@]}" --memory-limit 0 --death-timeout 120 2> >(log_until_job_ends) &
        sleep 1
        while [[ -s $SCHEDULER_FILE && $(jobs -pr) ]]; do sleep 1; done
    done
}
