#!/usr/bin/env bash
# Compares each public package with its released API, which is kept in tests/testdata/api.
#
#   APIDIFF=bin/apidiff tests/compat.sh                fails on an incompatible change
#   APIDIFF=bin/apidiff tests/compat.sh record COMMIT  keeps that commit's API as the released one
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
apidiff=$(cd "$(dirname "$APIDIFF")" && pwd)/$(basename "$APIDIFF")
released=$root/tests/testdata/api
cd "$root"
module=$(go list -m)

# Prints the packages that another module can import.
public_packages() {
  go list -e -f '{{if and (ne .Name "main") .GoFiles}}{{.ImportPath}}{{end}}' ./... | grep -Ev '/internal(/|$)'
}

record() {
  local commit package name
  commit=$(git rev-parse --verify "$1^{commit}")
  checkout=$(mktemp -d)
  trap 'rm -rf "$checkout"' EXIT
  git archive "$commit" | tar -x -C "$checkout"
  mkdir -p "$released"
  rm -f "$released"/*.export
  cd "$checkout"
  for package in $(public_packages); do
    name=${package#"$(dirname "$module")/"}
    GOFLAGS=-trimpath "$apidiff" -w "$released/${name//\//-}.export" "$package"
  done
  echo "$commit" >"$released/COMMIT"
}

# SubscriberLink is documented as not for programs to call, so its internal result type may be renamed or moved.
# apidiff knows a type of another package by its name alone, and so ignores that type's methods anyway.
internal_link="^- (DeadLetters|\(\*Queue\))\.SubscriberLink: changed from func\(\) $module/internal/[^ ]+ to func\(\) $module/internal/[^ ]+\$"

check() {
  local present export package changes status=0
  present=$(public_packages)
  for export in "$released"/*.export; do
    package=$(head -n 1 "$export") # apidiff writes the import path first
    if grep -qxF "$package" <<<"$present"; then
      changes=$("$apidiff" -incompatible "$export" "$package")
      changes=$(sed -E "\#$internal_link#d" <<<"$changes")
    else
      changes="- the package was removed"
    fi
    if [[ $changes ]]; then
      printf '%s breaks programs written for release %.7s:\n%s\n' "$package" "$(cat "$released/COMMIT")" "$changes" >&2
      status=1
    fi
  done
  return $status
}

case "$#:${1-}" in
0:) check ;;
2:record) record "$2" ;;
*) echo "usage: compat.sh [record COMMIT]" >&2 && exit 2 ;;
esac
