#!/usr/bin/env bash
# Backs up a throwaway Redpanda cluster, destroys it, restores it twice, and compares what it then lists.
#
#   scripts/prove_redpanda_restore.sh [--nodes 1|3] [--image IMAGE] [--first-port PORT]
#
# It needs Linux, logkeel, and either Redpanda 24.1 or later with its rpk, or docker and --image. The cluster
# lives in a new directory under $TMPDIR and on loopback ports, three a node. No other cluster is touched.
set -euo pipefail

fail() {
    echo "FAILED: $1" >&2
    exit "${2:-1}"
}

nodes=3 image='' first_port=29600
while [ $# -gt 0 ]; do
    case $1:$# in
    --nodes:1 | --image:1 | --first-port:1) fail "$1 needs a value" 2 ;;
    --nodes:*) nodes=$2 ;;
    --image:*) image=$2 ;;
    --first-port:*) first_port=$2 ;;
    -h:* | --help:*) sed -n '2,7s/^# \?//p' "$0" && exit ;;
    *) fail "unknown argument $1; see --help" 2 ;;
    esac
    shift 2
done
[[ $nodes =~ ^[13]$ ]] || fail "--nodes takes 1 or 3" 2
[[ $first_port =~ ^[1-9][0-9]{3,4}$ && $first_port -le 65500 ]] || fail "--first-port takes a port number" 2
for program in logkeel "$([ -n "$image" ] && echo docker || echo rpk)"; do
    command -v "$program" >/dev/null || fail "$program is not on the PATH; see --help" 2
done
for ((port = first_port; port < first_port + 3 * nodes; port++)); do
    ! (: <"/dev/tcp/127.0.0.1/$port") 2>/dev/null || fail "port $port is in use; choose --first-port" 2
done

# Settings meant for a real cluster or a real backup must not reach this one.
unset "${!RPK_@}" "${!REDPANDA_@}" "${!LOGKEEL_@}"
work=$(mktemp -d "${TMPDIR:-/tmp}/logkeel-redpanda.XXXXXX")
cd "$work"
export XDG_CONFIG_HOME=$work/rpk
ids=$(seq 0 $((nodes - 1)))
pids=() container=logkeel-proof-$$
in_docker=(docker run --rm --network host --user "$(id -u):$(id -g)" --volume "$work:$work"
    --env XDG_CONFIG_HOME --entrypoint rpk)

kill_cluster() {
    if [ -n "$image" ]; then
        for id in $ids; do docker rm --force "$container-$id" &>/dev/null || true; done
    fi
    for pid in "${pids[@]}"; do kill -9 "$pid" && wait "$pid" || true; done 2>/dev/null
    pids=()
}

clean_up() {
    local status=$?
    kill_cluster
    if [ $status = 0 ]; then rm -rf "$work"; else echo "Logs and files are kept in $work" >&2; fi
}
trap clean_up EXIT
trap 'exit 130' INT TERM

ask() {
    local rpk=(rpk)
    [ -z "$image" ] || rpk=("${in_docker[@]}" "$image")
    "${rpk[@]}" "$@" --config "$work/node-0/redpanda.yaml" \
        -X "brokers=127.0.0.1:$first_port" -X "admin.hosts=127.0.0.1:$((first_port + 1))"
}

wait_for() {
    local what=$1 deadline=$((SECONDS + 180))
    shift
    until "$@" >last-attempt.log 2>&1; do
        for pid in "${pids[@]}"; do
            kill -0 "$pid" 2>/dev/null || fail "Redpanda or logkeel exited during the wait for $what"
        done
        [ $SECONDS -lt $deadline ] || fail "gave up waiting for $what: $(cat last-attempt.log)"
        sleep 0.5
    done
}

configure() {
    local id=$1 port=$((first_port + 3 * $1)) seed
    mkdir -p "node-$id/data"
    cat >"node-$id/redpanda.yaml" <<YAML
redpanda:
  data_directory: "$work/node-$id/data"
  developer_mode: true
  empty_seed_starts_cluster: false
  kafka_api: [{address: 127.0.0.1, port: $port}]
  advertised_kafka_api: [{address: 127.0.0.1, port: $port}]
  admin: [{address: 127.0.0.1, port: $((port + 1))}]
  rpc_server: {address: 127.0.0.1, port: $((port + 2))}
  advertised_rpc_api: {address: 127.0.0.1, port: $((port + 2))}
  seed_servers:
$(for seed in $ids; do echo "    - host: {address: 127.0.0.1, port: $((first_port + 3 * seed + 2))}"; done)
YAML
    cat >"node-$id/.bootstrap.yaml" <<YAML
controller_snapshot_max_age_sec: 5
enable_metrics_reporter: false
storage_min_free_bytes: 10485760
YAML
    cat >"node-$id/logkeel.yaml" <<YAML
store: {url: "$work/store"}
redpanda:
  data_directory: "$work/node-$id/data"
  config_file: "$work/node-$id/redpanda.yaml"
  admin_url: http://127.0.0.1:$((port + 1))
http: {listen: "off"}
YAML
}

healthy() { ask cluster health | grep -E '^Healthy: +true'; }

start_cluster() {
    local id rpk=(rpk)
    for id in $ids; do
        [ -z "$image" ] || rpk=("${in_docker[@]}" --name "$container-$id" "$image")
        "${rpk[@]}" redpanda start --config "$work/node-$id/redpanda.yaml" --check=false --overprovisioned \
            --smp 1 --memory 1G --reserve-memory 0M >>"node-$id/redpanda.log" 2>&1 &
        pids+=($!)
    done
    wait_for "a healthy cluster" healthy
}

state() {
    ask topic list | sort && ask security user list | sort && ask security acl list | sort &&
        ask cluster config get log_retention_ms
}

same_state() { state | diff "$1" -; }

deletion_offset() {
    logkeel history redpanda --store store --topic doomed |
        sed -n 's/.* offset \([0-9]*\): topic doomed deleted.*/\1/p' | grep -m 1 .
}

has_snapshot() { find store -name '*.snapshot' | grep .; }

restore_and_compare() {
    local name=$1 id
    shift
    kill_cluster
    for id in $ids; do
        mv "node-$id/data" "node-$id/data-before-$name"
        logkeel restore redpanda --store store --node-id "$id" --to "$work/node-$id/data" --yes "$@" \
            >"node-$id/plan-$name.txt"
    done
    start_cluster
    wait_for "the state of $name.txt" same_state "$name.txt"
    ask topic create "after-$name" --replicas "$nodes"
}

echo "== A cluster of $nodes, with logkeel beside each node, in $work"
for id in $ids; do configure "$id"; done
start_cluster
for id in $ids; do
    logkeel run --config "node-$id/logkeel.yaml" >"node-$id/logkeel.log" 2>&1 &
    pids+=($!)
done

echo "== Changes on both sides of a controller snapshot"
ask topic create orders --partitions 3 --replicas "$nodes"
ask security user create alice --password throwaway
ask security acl create --allow-principal User:alice --operation read --topic orders
wait_for "a stored snapshot" has_snapshot
ask cluster config set log_retention_ms 123456789
ask topic create doomed --replicas "$nodes"
wait_for "a healthy cluster" healthy
state >earlier.txt
grep -q doomed earlier.txt || fail "the cluster does not list the topic that it has just created"

echo "== The accident"
ask topic delete doomed
wait_for "the deletion in the backup" deletion_offset
accident=$(cat last-attempt.log)
state >latest.txt
! grep -q doomed latest.txt || fail "the cluster still lists the topic that it has just deleted"
for id in $ids; do
    wait_for "node $id's kvstore" logkeel restore redpanda --store store --node-id "$id" --to unused --dry-run
done
logkeel verify --store store

echo "== kill -9, empty disks, and a restore to the end"
restore_and_compare latest

echo "== Again, to just before the accident at offset $accident"
restore_and_compare earlier --before-offset "$accident"

echo "PASSED: both restores booted, listed the same topics, users, ACLs and property, and took a new topic."
