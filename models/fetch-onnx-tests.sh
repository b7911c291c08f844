#!/bin/sh
# Puts the conformance cases of onnx 1.22.0 at .cache/onnx-tests, unless they are there.
# Needs micromamba, and installs no Python: only that one package is unpacked.
set -eu
cd "$(dirname "$0")/.."
[ -d .cache/onnx-tests/node ] && exit 0

mkdir -p .cache
cd .cache
micromamba create --quiet --yes --no-deps --prefix "$(pwd -P)/onnx-package" \
	--override-channels --channel conda-forge onnx=1.22.0
ln -sfn "$(find onnx-package -type d -path '*/onnx/backend/test/data' | head -n 1)" onnx-tests
test -d onnx-tests/node
