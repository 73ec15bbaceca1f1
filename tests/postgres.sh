#!/usr/bin/env bash
# Runs a command beside a new PostgreSQL on loopback, whose URL it gets in MILLRACE_TEST_POSTGRES.
# The server is stopped and its data deleted when the command ends.
#
#   tests/postgres.sh COMMAND [ARGUMENT...]
#   tests/postgres.sh --installed            succeeds if PostgreSQL's server is installed
#
# MILLRACE_POSTGRES_PORT moves it from port 19432.
set -euo pipefail
port=${MILLRACE_POSTGRES_PORT:-19432}

fail() {
  echo "postgres.sh: $*" >&2
  exit 1
}

# Debian keeps the server's programs off the PATH.
for bin in /usr/lib/postgresql/*/bin; do
  [[ ! -x $bin/postgres ]] || PATH=$bin:$PATH
done
installed() { command -v postgres && command -v initdb; } >/dev/null

(($#)) || fail "usage: postgres.sh COMMAND [ARGUMENT...]"
if [[ $1 == --installed ]]; then
  installed
  exit
fi
installed || fail "PostgreSQL's server is not installed; on Debian, install the package postgresql"

dir=$(mktemp -d /tmp/millrace-postgres.XXXXXX) # Another user may not be able to enter TMPDIR.
server=
stop() {
  if [[ $server ]] && kill -INT "$server" 2>/dev/null; then
    wait "$server" || true
  fi
  rm -rf "$dir"
}
trap stop EXIT
trap 'exit 1' INT TERM

# PostgreSQL refuses to run as root. setpriv replaces itself with the program, so $! is the server's own id.
as_owner=(env)
if ((EUID == 0)); then
  chown nobody "$dir"
  as_owner=(setpriv --reuid nobody --regid "$(id -g nobody)" --clear-groups)
fi

# The password keeps the machine's other users out.
password=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
echo "$password" >"$dir/password"
chmod a+r "$dir/password" # Only the directory's owner can reach it.
(cd "$dir" && "${as_owner[@]}" initdb -D data -U millrace --pwfile password -A scram-sha-256 -E UTF8 --no-locale --no-sync) >"$dir/log" 2>&1 ||
  fail "initdb has failed: $(cat "$dir/log")"
(cd "$dir" && exec "${as_owner[@]}" postgres -D data -h 127.0.0.1 -p "$port" -k '' -c max_connections=200) >"$dir/log" 2>&1 &
server=$!

# The server's own file says when it is ready. The port would also answer for another server.
for ((tries = 0; ; tries++)); do
  ! grep -qs '^ready' "$dir/data/postmaster.pid" || break
  kill -0 "$server" 2>/dev/null && ((tries < 600)) || fail "the server has not started: $(cat "$dir/log")"
  sleep 0.1
done

MILLRACE_TEST_POSTGRES="postgres://millrace:$password@127.0.0.1:$port/postgres?sslmode=disable" "$@"
