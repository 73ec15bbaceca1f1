#!/usr/bin/env bash
# Prints the path of an overlay, for "go build -overlay", in which a transaction's offsets are not fenced by the group's generation.
# The chaos test must fail on such a build. The overlay's files go into the directory that is given.
set -euo pipefail

out=$(mkdir -p "${1:?usage: unfenced.sh DIR}" && cd "$1" && pwd)
source=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)/internal/txn/offsets.go
fencing='^([[:space:]]*)([a-z]+)\.GenerationID, [a-z]+\.MemberID, [a-z]+\.GroupInstanceID = (.*)$'

if [[ $(grep -cE "$fencing" "$source") != 1 ]]; then
  echo "unfenced.sh: $source no longer has one line that sets GenerationID, MemberID and GroupInstanceID; update this script" >&2
  exit 1
fi
# The line itself stays, so that what it reads is still used.
sed -E "s/$fencing/&; \\2.GenerationID, \\2.MemberID, \\2.GroupInstanceID = -1, \"\", nil/" "$source" >"$out/offsets.go.txt"
printf '{"Replace": {"%s": "%s"}}\n' "$source" "$out/offsets.go.txt" >"$out/overlay.json"
echo "$out/overlay.json"
