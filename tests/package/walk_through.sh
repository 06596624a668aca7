#!/usr/bin/env bash
# The steps of docs/deployment.md. Usage: walk_through.sh TILEJIT DEVELOP SERVE DEVICE
set -euo pipefail
tilejit=$1 develop=$2 serve=$3 device=$4
scratch=$(mktemp -d)
trap 'chmod -R u+w "$scratch"; rm -r "$scratch"' EXIT

TILEJIT_RECORD=$scratch/recording.jsonl "$develop" "$device" >"$scratch/recorded"
CUDA_VISIBLE_DEVICES= "$tilejit" warm "$scratch/recording.jsonl" --bundle "$scratch/model.tjb"

mkdir -m 555 "$scratch/read-only"
export TILEJIT_BUNDLE=$scratch/model.tjb TILEJIT_SEALED=1 TILEJIT_NVRTC=/nonexistent TILEJIT_CACHE_DIR=$scratch/read-only
"$serve" "$device" | tee "$scratch/sealed"
grep -qx 'compiles: 0' "$scratch/sealed"
[[ $(grep '^result' "$scratch/sealed") == $(grep '^result' "$scratch/recorded") && -z $(ls -A "$scratch/read-only") ]]

if "$serve" "$device" 256 2>"$scratch/miss"; then exit 1; fi
grep 'parameter N is 256.*tilejit warm' "$scratch/miss"
