#!/usr/bin/env bash
# Installs the last commit with pip where there is no PyTorch, and uses it as the docs say.
# Usage: pip.sh PYTHON SOURCE wheel|git
set -euo pipefail
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH TILEJIT_NVRTC
export PATH=$scratch/venv/bin:$PATH TILEJIT_CACHE_DIR=$scratch/cache

"$1" -m venv venv
if [[ $3 == wheel ]]; then
  pip wheel --quiet --no-deps "git+file://$2"
  pip install --quiet "$(echo tilejit-*.whl)[nvrtc]" numpy
else
  pip install --quiet "tilejit[nvrtc] @ git+file://localhost$2" numpy # Debian's pip wants a host in this form.
fi
mkdir plugin
cp "$2"/samples/llama/{CMakeLists.txt,rotary.cpp} plugin
cmake -S plugin -B build -DCMAKE_PREFIX_PATH="$(python -c 'import tilejit; print(tilejit.prefix())')"
cmake --build build
echo '{"version": 1, "targets": ["sm_90a"], "kernels": [{"name": "softmax", "params": {"N": 8}}]}' | tilejit warm -
python - <<'PYTHON'
import pathlib

import numpy
import tilejit

tilejit.load_plugin("build/librotary.so")
assert "__global__" in tilejit.Function("rotary", dtype="bf16", heads=2, head_size=64).source("sm_90a")
ones, out = numpy.ones((200, 200), numpy.float16), numpy.zeros((200, 200), numpy.float16)
with tilejit.simulate():
    tilejit.Operation("gemm")(a=ones, b=ones, out=out, activation="relu")
assert (out == 200).all()
assert (pathlib.Path(tilejit.__file__).parent / "_native.pyi").exists()
PYTHON

cmake -S "$2/tests/package/gemm" -B readme -DREADME="$2/README.md" -DCMAKE_PREFIX_PATH="$(python -c 'import tilejit; print(tilejit.prefix())')"
cmake --build readme
readme/gemm_relu
