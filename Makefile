# build, test and generate need only Go. The rest say what more they need.

export CGO_ENABLED := 0
PYTHON := .cache/venv/bin/python
ONNX := .cache/conformance-env
CASES := .cache/conformance
LINTERS := .cache/lint/bin
GOLANGCI_LINT ?= golangci-lint
ZOO ?= core
BUNDLE := bin/gpu
CARDS ?= sm_75 sm_80 sm_90
LIBRARY_CARDS ?= $(CARDS)
OPERATOR_TESTS ?= .
CALIBRATION := cuda/internal/sim/simt/testdata/calibration
CUDA_HEADERS := cuda-cudart-dev_linux-64 cuda-crt-dev_linux-64 cuda-cccl_linux-64 cuda-nvrtc-dev libcublas-dev
DIST ?= dist
TARGETS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64 windows/arm64

.PHONY: build test test-arm64 conformance schemas lint generate python demo-model zoo zoo-quantised examples test-models
.PHONY: bench bench-float bench-precision bench-int8 bench-decode bench-overhead bench-operators bench-tasks bench-text gpu-bundle gpu-test gpu-bench
.PHONY: api api-baseline dist
.NOTPARALLEL:

build:
	go build -trimpath -o bin/kiln ./cmd/kiln

test:
	go test ./...

# Needs qemu-user and binutils-aarch64-linux-gnu. To save time it leaves out the generic level's subtests.
test-arm64:
	aarch64-linux-gnu-objdump --version >/dev/null
	go test -C tools ./asmgen/arm64
	GOARCH=arm64 go test -tags nocuda -exec qemu-aarch64 -skip '/^generic$$' ./cpu/internal/... ./cmd/internal/command
	GOARCH=arm64 go test -tags nocuda -exec qemu-aarch64 -skip '/^generic$$' -run '$(OPERATOR_TESTS)' ./cpu

# docs/internals/simulator.md describes these. They need micromamba, and test-driver a C compiler too.
.PHONY: test-cuda test-cuda-long test-driver test-calibration
test-cuda test-cuda-long test-driver test-calibration: export KILN_CUDA_PATH := $(CURDIR)/.cache/cuda13:$(CURDIR)/.cache/cuda12
test-cuda test-cuda-long test-driver test-calibration: export KILN_REQUIRE := nvrtc

# The tests that run on every card. The others, of memory, placement and code that all cards share, run on LIBRARY_CARDS.
TESTS_OF_A_CARD := SmallNetworks|^TestKernelsMatch|Tiling|Product|RowKernels|ErrorsStayLocal|RankZero|Blas|Decoding

test-cuda: cuda-libraries
	go build -tags cudasim -o bin/kiln-sim ./cmd/kiln
	set -e; for card in $(CARDS); do export KILN_CUDA_SIM=$$card; \
		case " $(LIBRARY_CARDS) " in *" $$card "*) only=.;; *) only='$(TESTS_OF_A_CARD)';; esac; \
		go test -tags cudasim -skip Compile -run "$$only" ./cuda ./cuda/internal/kernels; \
		bin/kiln-sim test testdata/traps --device cuda; \
	done
	go test -tags cudasim ./cmd/internal/command -run Precompile

test-cuda-long: cuda-libraries python $(CASES)
	$(PYTHON) -m models.zoo $(ZOO) smollm2-q4
	set -e; for card in $(CARDS); do export KILN_CUDA_SIM=$$card; \
		KILN_TEST_SEEDS=40 go test -tags cudasim -timeout 0 ./cuda/internal/kernels -run KernelsMatch; \
		go test -tags cudasim -timeout 0 ./cmd/internal/command -run Conformance -onnx-tests $(CURDIR)/$(CASES) -device cuda; \
		KILN_ZOO=$(CURDIR)/.cache/zoo go test -tags cudasim -timeout 0 -v ./cuda -run Zoo -skip /smollm2-q4; \
		KILN_DECODER=$(CURDIR)/.cache/zoo/smollm2-q4/model.onnx go test -tags cudasim -timeout 0 -v ./cuda/internal/kernels -run RealModel; \
	done

test-driver: cuda-libraries
	KILN_CUDA_HEADERS=$(CURDIR)/.cache/headers12:$(CURDIR)/.cache/headers13 go test -count=1 ./cuda/internal/driver

test-calibration: cuda-libraries .cache/calibration/cases.json
	KILN_CALIBRATION=$(CURDIR)/.cache/calibration/cases.json go test -count=1 ./cuda/internal/sim/simt -run OtherCompilers

.cache/calibration/cases.json: $(wildcard $(CALIBRATION)/*.*)
	python3 -m venv $(@D)
	$(@D)/bin/pip install -q --no-deps -r $(CALIBRATION)/requirements.txt
	TRITON_DEFAULT_FP_FUSION=1 TRITON_CACHE_DIR=$(@D)/triton $(@D)/bin/python -B $(CALIBRATION)/generate.py $(@D) \
		$(CURDIR)/.cache/cuda12/lib/libnvrtc.so.12 $(CURDIR)/.cache/headers12/targets/x86_64-linux/include

.PHONY: cuda-libraries
cuda-libraries:
	.ci/conda-env cuda12 cuda-nvrtc=12.9 cuda-cudart-dev=12.9 cuda-driver-dev=12.9
	.ci/conda-env cuda13 cuda-nvrtc=13.0
	.ci/conda-env headers12 --no-deps cuda-version=12.9 $(CUDA_HEADERS)
	.ci/conda-env headers13 --no-deps cuda-version=13.0 $(CUDA_HEADERS)

# Needs Python 3.11 or later.
.PHONY: test-serve
test-serve: build .cache/tritonclient/installed
	.cache/tritonclient/bin/python cmd/internal/serve/testdata/tritonclient_test.py

.cache/tritonclient/installed: cmd/internal/serve/testdata/requirements.txt
	python3 -m venv $(@D)
	$(@D)/bin/pip install -q -r $<
	touch $@

# docs/conformance.md describes these. They need Python 3.11 or later, and conformance micromamba too.
conformance: schemas $(CASES)
	go test ./cmd/internal/command -run Conformance -onnx-tests $(CURDIR)/$(CASES)

schemas: $(ONNX)/installed
	$(ONNX)/bin/python -B -m models.conformance.schemas | go run ./internal/testkit/schemadiff

$(CASES): $(ONNX)/installed models/conformance/cases.py
	.ci/conda-env onnx-1.22 --no-deps onnx=1.22.0
	$(ONNX)/bin/python -B -m models.conformance.cases "$$(find .cache/onnx-1.22/ -type d -path '*/onnx/backend/test/data')" $@

$(ONNX)/installed: models/conformance/requirements.txt
	python3 -m venv $(@D)
	$(@D)/bin/pip install -q -r $<
	touch $@

generate:
	go generate ./...

# Fails if a Go name of the manual differs from api/. `make test` does the same for commands and flags.
api:
	go test -C tools ./api
	go build -C tools -o ../bin/tools/ ./api
	bin/tools/api

api-baseline:
	go build -C tools -o ../bin/tools/ ./api
	bin/tools/api -write
	go test ./cmd/internal/command -run Baseline -update-baseline

# Needs git.
dist:
	go build -C tools -o ../bin/tools/ ./dist
	bin/tools/dist $(DIST) $(TARGETS)

# Needs golangci-lint 2 and Python 3.11 or later.
lint: $(LINTERS)/ruff
	$(GOLANGCI_LINT) run ./...
	$(GOLANGCI_LINT) run --build-tags nocuda ./cmd/...
	$(GOLANGCI_LINT) run --build-tags cudasim ./cmd/... ./cuda
	cd tools && $(GOLANGCI_LINT) run ./...
	cd bench/overhead && CGO_ENABLED=1 $(GOLANGCI_LINT) run ./...
	$(LINTERS)/ruff check
	$(LINTERS)/ruff format --check
	$(LINTERS)/mypy

$(LINTERS)/ruff: models/requirements-lint.txt
	python3 -m venv .cache/lint
	$(LINTERS)/pip install -q -r $<
	touch $@

# Needs micromamba, as do the targets that depend on it.
python:
	models/setup-env.sh

demo-model: python
	$(PYTHON) models/train_demo.py

# ZOO is core, wide, tasks, all, or names from models/README.md.
zoo: build python
	$(PYTHON) -m models.zoo $(ZOO)
	bin/kiln test $$($(PYTHON) -m models.zoo --list $(ZOO)) --rtol 1e-3 --atol 1e-4
	KILN_ZOO="$$($(PYTHON) -m models.zoo --list $(ZOO))" go test -timeout 0 ./inspect -run Zoo

zoo-quantised: build python
	$(PYTHON) -m models.zoo quantised
	$(PYTHON) -m models.check_quantised

test-models: build python
	$(PYTHON) -m models.checks.tokenizer_cases .cache/tokenizers
	go test ./models/tokenizer -cases $(CURDIR)/.cache/tokenizers
	$(PYTHON) -m models.zoo minilm distilbert-sst2 distilgpt2 distilgpt2-merged gpt2 smollm2 smollm2-q4 \
		resnet50 vit-base detr-resnet-50 piper-ljspeech
	$(PYTHON) -m models.checks.tasks

examples: python
	$(PYTHON) -m models.zoo resnet50 distilgpt2 --jobs 2
	.cache/venv/bin/hf download --quiet distilbert/distilgpt2 config.json tokenizer.json --local-dir .cache/zoo/distilgpt2
	go run ./examples/classify .cache/zoo/resnet50 .cache/zoo/resnet50/photo.jpg | head -1 | grep espresso
	go run ./examples/rank hf://Xenova/all-MiniLM-L6-v2 "How do I bake bread?" "Knead the dough, and let it rise." | grep 0.508
	go run ./examples/generate .cache/zoo/distilgpt2 "A kiln is an oven that" | grep "is heated by a single kiln"

# docs/performance.md describes these comparisons, and how to run others.
bench: bench-float bench-precision bench-int8 bench-decode bench-overhead

bench-float: build python
	$(PYTHON) -m models.zoo core vit-base bert-base gpt2
	$(PYTHON) bench/compare.py

bench-precision: build python
	$(PYTHON) -m models.zoo core vit-base bert-base gpt2
	$(PYTHON) bench/compare.py --threads 2 --precision tf32
	$(PYTHON) bench/compare.py --threads 2 --precision fp16

bench-text: build python
	$(PYTHON) -m bench.text

bench-tasks: build python
	$(PYTHON) -m models.zoo tasks
	$(PYTHON) bench/compare.py --quick --rounds 5 $$($(PYTHON) -m models.zoo --list tasks)

bench-operators: build python
	$(PYTHON) -m bench.operators

bench-int8: build python
	$(PYTHON) -m models.zoo minilm-int8 bert-base-int8 resnet50-qdq
	$(PYTHON) bench/compare.py --case int8

# Needs a C++ compiler: llama.cpp is built for this processor. Without those flags GCC 12 drops its AMX set-up, and it crashes.
bench-decode: python
	CXXFLAGS="-fno-tree-dse -fno-dse" $(PYTHON) -m pip install -q --no-binary llama-cpp-python -r bench/requirements-llama.txt
	$(PYTHON) -m models.zoo gpt2-cache smollm2-q4
	$(PYTHON) -m bench.decode --threads 2 --float16 .cache/zoo/gpt2-cache
	$(PYTHON) -m bench.decode --threads 2 .cache/zoo/smollm2-q4
	$(PYTHON) -m bench.decode --threads 2 --accuracy-level 4 --llama .cache/zoo/smollm2-q4
	$(PYTHON) -m bench.decode --threads 2 --accuracy-level 4 --llama --prompt 2000 --rounds 3 .cache/zoo/smollm2-q4

# Needs a C compiler, for the peer.
bench-overhead: python
	CGO_ENABLED=1 go run -C bench/overhead . \
		$$($(PYTHON) -c "import onnxruntime; print(onnxruntime.__path__[0])")/capi/libonnxruntime.so*

# Each of these makes bin/gpu. Copy it to a machine with a GPU, and there run its run.sh.
gpu-test: gpu-bundle
	echo devices kernels library traps models sanitize >$(BUNDLE)/steps

gpu-bench: gpu-bundle
	echo devices models compare decode bandwidth startup >$(BUNDLE)/steps

gpu-bundle:
	rm -rf $(BUNDLE)
	mkdir -p $(BUNDLE)/models $(BUNDLE)/bench/gpu
	go build -ldflags=-s -o $(BUNDLE)/kiln ./cmd/kiln
	go build -ldflags=-s -o $(BUNDLE)/timer ./bench/gpu
	go build -ldflags=-s -o $(BUNDLE)/decoder ./bench/decode
	go test -c -ldflags=-s -o $(BUNDLE)/ ./cuda ./cuda/internal/kernels
	cp -r testdata/traps $(BUNDLE)/
	cp -r models/zoo $(BUNDLE)/models/
	cp bench/gpu/*.py $(BUNDLE)/bench/gpu/
	cp bench/gpu/bundle.sh $(BUNDLE)/run.sh
