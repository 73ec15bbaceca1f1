#!/usr/bin/env bash
# Uses the last commit as a newcomer would: from a clone, in a module of their own, and installed.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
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
if go list -deps . | grep -E 'twmb|spf13|prometheus|schollz'; then
  echo "outside.sh: a program that imports only the root package compiles the above" >&2
  exit 1
fi

GOBIN="$work/bin" go -C ../millrace install ./cmd/millrace
"$work/bin/millrace" demo
