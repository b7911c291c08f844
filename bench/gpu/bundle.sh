#!/usr/bin/env bash
# Checks and times Kiln on a GPU. `make gpu-test` and `make gpu-bench` put this beside the programs
# that it runs, so that the machine needs no Go. Exporting the models needs Python with torch,
# torchvision, transformers, onnx, onnxruntime, scikit-learn and scikit-image.
#
# Usage: run.sh [STEP...], where the default is in the file `steps`.
set -uo pipefail
cd "$(dirname "$0")" || exit
export KILN_REQUIRE=gpu PYTHONUNBUFFERED=1
zoo=${KILN_ZOO:-$PWD/zoo}
unset KILN_ZOO

export_models() { [ -d "$zoo/vit-base" ] || python3 -m models.zoo --seeded all --out "$zoo" --jobs 5 --threads 3; }

step_devices() { ./kiln devices; }
step_kernels() { ./kernels.test -test.skip Compile; }
step_library() { ./cuda.test; }
step_traps() { ./kiln test --device cuda traps; }
step_models() { export_models && KILN_ZOO=$zoo ./cuda.test -test.run Zoo -test.v | grep -v '^=== '; }

step_sanitize() {
  # Running out of memory on purpose is an API error, which is not what this looks for.
  local check=(compute-sanitizer --error-exitcode 1 --report-api-errors no --print-limit 10)
  "${check[@]}" --tool memcheck ./kernels.test -test.skip Compile &&
    "${check[@]}" --tool memcheck ./cuda.test -test.skip 'ReturnsTheMemory|LargeCopies' &&
    KILN_TEST_SEEDS=8 "${check[@]}" --tool racecheck ./kernels.test -test.run MatchTheReference
}

step_bandwidth() { ./cuda.test -test.run '^$' -test.bench Bandwidth -test.benchtime 100x -test.count 3; }
step_compare() { export_models && python3 -m bench.gpu.compare --zoo "$zoo" --timer ./timer; }
step_decode() { python3 -m bench.gpu.decode --decoder ./decoder; }

step_startup() {
  export_models || return
  for precision in fp32 tf32 fp16; do
    ./kiln bench "$zoo/bert-base" --device cuda --precision $precision --runs 1 >/dev/null # fills the kernel cache
    ./kiln bench "$zoo/bert-base" --device cuda --precision $precision | tr -s ' \n' ' ' && echo "($precision)"
  done
}

steps=("$@")
[ $# -gt 0 ] || read -ra steps <steps
failed=()
for step in "${steps[@]}"; do
  echo "== $step"
  "step_$step" || failed+=("$step")
  echo "== $step ended after ${SECONDS}s"
done
[ ${#failed[@]} -eq 0 ] || { echo "failed: ${failed[*]}"; exit 1; }
