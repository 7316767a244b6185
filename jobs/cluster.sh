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
    # gpu-blur retries by itself. Dask's default would hand memory back after every image.
    export DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES=0
    export DASK_DISTRIBUTED__NANNY__PRE_SPAWN_ENVIRON__MALLOC_TRIM_THRESHOLD_=268435456
    export MALLOC_MMAP_THRESHOLD_=33554432
    # Dask would keep its last thousand messages, each with a shard's listing.
    export DASK_DISTRIBUTED__ADMIN__LOW_LEVEL_LOG_LENGTH=0
}

# The keys and the scheduler's address lie in a private folder that every host must see.
CLUSTER_DIR=${CLUSTER_DIR:-$HOME/.gpu-blur-cluster${SLURM_JOB_ID:+-$SLURM_JOB_ID}}
SCHEDULER_FILE=$CLUSTER_DIR/scheduler.json
# Set CLUSTER_HOST to the address to listen on; by default it is every interface.
LISTEN=(--scheduler-file "$SCHEDULER_FILE" --no-dashboard --dashboard-address 127.0.0.1:0
    ${CLUSTER_HOST:+--host "$CLUSTER_HOST"})
WORKER_OPTIONS=("${LISTEN[@]}" --memory-limit 0 --death-timeout 120)

# Runs until the calling script ends.
start_scheduler() {
    rm -f "$SCHEDULER_FILE"
    make_tls_keys "$CLUSTER_DIR"
    use_tls_keys "$CLUSTER_DIR"
    dask scheduler "${LISTEN[@]}" --protocol tls --port 0 &
    trap 'kill $(jobs -p) 2>/dev/null; wait; rm -f "$CLUSTER_DIR"/{key,cert}.pem "$SCHEDULER_FILE"' EXIT
}
