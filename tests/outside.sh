#!/usr/bin/env bash
# Uses the last commit as a newcomer would: from a clone, in a module of their own, and installed.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
work=$(mktemp -d)
served=()
trap 'kill ${served[@]+"${served[@]}"} 2>/dev/null || true; rm -rf "$work"' EXIT
git clone -q "$root" "$work/millrace"

mkdir "$work/shop"
cd "$work/shop"
go mod init example.com/shop 2>/dev/null
{
  cat <<'END'
package main

import (
	"context"
	"log"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
)
END
  # The README's example: its import, and the rest as a function's body.
  awk '/^```go/ { on = 1; next } /^```/ && on { exit } on { print } on && /^import/ {
    print "func serve(ctx context.Context, brokers []string, logger watermill.LoggerAdapter, router *message.Router, charge func([]byte) error) error {" }' \
    ../millrace/README.md
  printf 'return err\n}\n\nfunc main() { _ = serve }\n'
} >main.go
go mod edit -replace github.com/millrace/millrace=../millrace
go mod tidy 2>/dev/null || go mod tidy
go build .
if go list -deps . | grep -E 'twmb|spf13|prometheus|schollz|millrace/console|html/template|bcrypt'; then
  echo "outside.sh: a program that imports only the root package compiles the above" >&2
  exit 1
fi

GOBIN="$work/bin" go -C ../millrace install ./cmd/millrace
assets=$(ls ../millrace/console/internal/web/assets)
mv ../millrace/console/internal/web/assets "$work/expected"
mkdir "$work/elsewhere"
cd "$work/elsewhere"
rm -rf "$work/millrace" "$work/shop"
"$work/bin/millrace" demo

# start runs the command in the background, with its output in a file, until it has said how to end it.
start() {
  local output=$1
  shift
  : >"$output"
  "$work/bin/millrace" "$@" >"$output" &
  served+=($!)
  until grep -q 'Ctrl-C ends' "$output"; do
    kill -0 $!
    sleep 0.2
  done
}
fetch() { curl --silent --show-error --fail --noproxy '*' --max-time 60 "$@"; }

start demo.txt demo --keep
start console.txt console --listen 127.0.0.1:0 --topic orders.dlq --brokers "$(sed -n 's/.*embedded broker at \(.*\)\.$/\1/p' demo.txt)"
url=$(sed -n 's/^The console is at //p' console.txt)
fetch --output page.html "$url"
linked=$(grep -o '?asset=[^"&]*' page.html | cut -d= -f2)
for asset in $assets $linked; do
  fetch "$url?asset=$asset" | cmp - "$work/expected/$asset"
done
for process in "${served[1]}" "${served[0]}"; do
  kill "$process"
  wait "$process"
done
served=()
echo "outside.sh: the installed console serves its page and" $assets
