#!/usr/bin/env bash
# Runs Apache Kafka (KRaft) on loopback. Needs Java 17 or later, and Maven.
set -euo pipefail

usage() {
  cat >&2 <<'END'
usage: cluster.sh start [1|3]      start an empty cluster and print its addresses
       cluster.sh stop             stop it and delete its data
       cluster.sh restart [NODE]   restart one node, or each in turn; data is kept
       cluster.sh kill NODE        end one node with SIGKILL; data is kept
       cluster.sh up NODE          start a node that was killed
       cluster.sh data NODE        print the directory that holds a node's partitions
       cluster.sh brokers          print the addresses, once no restart is under way
       cluster.sh secured          print node 1's SASL_SSL address and its certificate's file, with a comma

MILLRACE_KAFKA_PORT       first of the nine ports it may use (default 19092)
MILLRACE_KAFKA_DIR        where data and logs go (default: target/cluster beside this script)
MILLRACE_KAFKA_SETTINGS   more lines for each node's server.properties, at start
MILLRACE_KAFKA_CLASSPATH  more classes for the nodes, such as a policy
END
  exit 2
}

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
libs=$here/target/libs
dir=${MILLRACE_KAFKA_DIR:-$here/target/cluster}
port=${MILLRACE_KAFKA_PORT:-19092}
[[ $dir == /* ]] || dir=$PWD/$dir
java=(java -cp "$libs/*${MILLRACE_KAFKA_CLASSPATH:+:$MILLRACE_KAFKA_CLASSPATH}" -XX:+UseSerialGC -Dorg.slf4j.simpleLogger.showDateTime=true
  -Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS)

fail() {
  echo "cluster.sh: $*" >&2
  exit 1
}

# Commands take turns: Watermill's reconnect test starts a restart while one is running.
lock() {
  mkdir -p "$dir"
  local tries=0
  until mkdir "$dir/lock" 2>/dev/null; do
    ((++tries < 1500)) || fail "still locked after 5 minutes; remove $dir/lock if no other cluster.sh runs"
    sleep 0.2
  done
  trap 'rmdir "$dir/lock"' EXIT
}

fetch_jars() {
  cmp -s "$here/pom.xml" "$libs/pom.xml" && return
  command -v mvn >/dev/null || fail "Maven (mvn) is not on PATH"
  echo "Fetching Apache Kafka with Maven" >&2
  rm -rf "$libs"
  mvn -B -q -f "$here/pom.xml" dependency:copy-dependencies -DoutputDirectory="$libs" >&2
  cp "$here/pom.xml" "$libs/pom.xml"
}

nodes() {
  local node
  for node in 1 2 3; do
    [[ ! -f $dir/node$node/server.properties ]] || echo "$node"
  done
}

# Succeeds only if the recorded process id still belongs to this node.
running() {
  local pid
  pid=$(cat "$dir/node$1/pid" 2>/dev/null) || return 1
  [[ $(ps -ww -p "$pid" -o args= 2>/dev/null) == *"$dir/node$1/server.properties"* ]]
}

configure() {
  local node=$1 count=$2 voters=() n
  for ((n = 1; n <= count; n++)); do voters+=("$n@127.0.0.1:$((port + 2 + n))"); done
  mkdir -p "$dir/node$node"
  cat >"$dir/node$node/server.properties" <<END
process.roles=broker,controller
node.id=$node
controller.quorum.voters=$(IFS=,; echo "${voters[*]}")
controller.listener.names=CONTROLLER
listeners=PLAINTEXT://127.0.0.1:$((port + node - 1)),SECURED://127.0.0.1:$((port + 5 + node)),CONTROLLER://127.0.0.1:$((port + 2 + node))
advertised.listeners=PLAINTEXT://127.0.0.1:$((port + node - 1)),SECURED://127.0.0.1:$((port + 5 + node))
log.dirs=$dir/node$node/data
default.replication.factor=$count
min.insync.replicas=$((count / 2 + 1))
offsets.topic.replication.factor=$count
offsets.topic.num.partitions=4
transaction.state.log.replication.factor=$count
transaction.state.log.min.isr=$((count / 2 + 1))
transaction.state.log.num.partitions=4
auto.create.topics.enable=false
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=1000
log.index.size.max.bytes=262144
log.cleaner.backoff.ms=500
log.cleaner.dedupe.buffer.size=8388608
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
allow.everyone.if.no.acl.found=true
# Until the quorum has formed the authorizer admits only super users. So the nodes log in,
# and clients stay anonymous and subject to ACLs.
super.users=User:node
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SECURED:SASL_SSL,CONTROLLER:SASL_PLAINTEXT
sasl.mechanism.controller.protocol=PLAIN
listener.name.controller.sasl.enabled.mechanisms=PLAIN
listener.name.controller.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required username="node" password="node" user_node="node";
listener.name.secured.sasl.enabled.mechanisms=SCRAM-SHA-256,SCRAM-SHA-512
listener.name.secured.scram-sha-256.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
listener.name.secured.scram-sha-512.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
ssl.keystore.location=$dir/keys.p12
ssl.keystore.password=loopback
${MILLRACE_KAFKA_SETTINGS:-}
END
}

# Every node has the same certificate, which is its own authority.
make_certificate() {
  local keytool=(keytool -keystore "$dir/keys.p12" -storepass loopback -alias node)
  rm -f "$dir/keys.p12"
  { "${keytool[@]}" -genkeypair -keyalg EC -dname CN=loopback -ext san=ip:127.0.0.1 -ext bc=ca:true -validity 30 &&
    "${keytool[@]}" -exportcert -rfc -file "$dir/certificate.pem"; } >"$dir/keytool.log" 2>&1 || fail "keytool: $(cat "$dir/keytool.log")"
}

launch() {
  local home=$dir/node$1
  [[ ! -f $home/log ]] || cat "$home/log" >>"$home/log.old"
  : >"$home/log"
  nohup "${java[@]}" -Xms512m -Xmx1g kafka.Kafka "$home/server.properties" >>"$home/log" 2>&1 </dev/null &
  echo $! >"$home/pid"
  disown
}

await() {
  local home=$dir/node$1 tries=0
  until grep -q 'Kafka Server started' "$home/log"; do
    sleep 0.2
    if ! running "$1" || ((++tries >= 600)); then
      { grep -m 10 -E ' ERROR |Exception' "$home/log" || tail -n 10 "$home/log"; } >&2
      return 1
    fi
  done
}

# halt NODE SIGNAL
halt() {
  local tries=0 pid
  running "$1" || return 0
  pid=$(cat "$dir/node$1/pid")
  kill "-$2" "$pid"
  while running "$1"; do
    ((++tries != 300)) || kill -KILL "$pid"
    sleep 0.2
  done
}

stop() {
  local node
  for node in $(nodes); do
    halt "$node" KILL
    rm -rf "${dir:?}/node$node"
  done
}

start() {
  local count=${1:-1} node id
  [[ $count == [13] ]] || fail "a cluster has 1 or 3 nodes, not '$count'"
  command -v java >/dev/null || fail "Java 17 or later is not on PATH"
  for node in $(nodes); do
    ! running "$node" || fail "a cluster is already running; stop it first"
  done
  stop
  fetch_jars
  id=$("${java[@]}" kafka.tools.StorageTool random-uuid 2>/dev/null) || fail "Kafka does not run on this Java; it needs 17 or later"
  make_certificate
  for ((node = 1; node <= count; node++)); do
    configure "$node" "$count"
    "${java[@]}" kafka.tools.StorageTool format --cluster-id="$id" --config "$dir/node$node/server.properties" \
      >"$dir/node$node/log" 2>&1 || fail "cannot format node $node: $(tail -n 5 "$dir/node$node/log")"
  done
  for node in $(nodes); do launch "$node"; done
  for node in $(nodes); do
    await "$node" || { stop; fail "node $node did not start"; }
  done
  brokers
}

require_node() {
  [[ -f $dir/node$1/server.properties ]] || fail "there is no node '$1'"
}

kill_node() {
  require_node "${1:-}"
  running "$1" || fail "node $1 is not running"
  halt "$1" KILL
}

up() {
  require_node "${1:-}"
  ! running "$1" || fail "node $1 is already running"
  launch "$1"
  await "$1" || fail "node $1 did not come back"
}

restart() {
  local node
  [[ -n $(nodes) ]] || fail "no cluster is running"
  for node in ${1:-$(nodes)}; do
    require_node "$node"
    halt "$node" TERM
    up "$node"
  done
}

data() {
  require_node "${1:-}"
  echo "$dir/node$1/data"
}

brokers() {
  [[ -n $(nodes) ]] || fail "no cluster is running"
  sed -n 's|^advertised.listeners=PLAINTEXT://\([^,]*\).*|\1|p' "$dir"/node?/server.properties | paste -sd, -
}

secured() {
  [[ -n $(nodes) ]] || fail "no cluster is running"
  echo "$(sed -n 's|^advertised.listeners=.*SECURED://||p' "$dir/node1/server.properties"),$dir/certificate.pem"
}

case ${1:-} in
  start | stop | restart | up | data | brokers | secured) lock; "$@" ;;
  kill) lock; kill_node "${2:-}" ;;
  *) usage ;;
esac
