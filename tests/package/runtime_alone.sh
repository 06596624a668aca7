#!/usr/bin/env bash
# Usage: runtime_alone.sh PROGRAM LIBTILEJIT_RUNTIME
set -euo pipefail
[[ $(ldd "$1" | grep -o 'libtilejit[a-z_]*\|libnvrtc' | sort -u) == libtilejit_runtime ]]
[[ $(CUDA_VISIBLE_DEVICES='' "$1" auto 2>&1) == *"tilejit::runtime needs a GPU, and none can be used"* ]]
stripped=$(mktemp)
trap 'rm "$stripped"' EXIT
strip -o "$stripped" "$2"
bytes=$(stat -c %s "$stripped")
echo "The runtime has $bytes bytes."
((bytes < 1500000))
