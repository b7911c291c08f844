# build, test and generate need only Go. The rest say what more they need.

export CGO_ENABLED := 0
PYTHON := .cache/venv/bin/python
LINTERS := .cache/lint/bin
GOLANGCI_LINT ?= golangci-lint
ZOO ?= core
BUNDLE := bin/gpu
DIST ?= dist
TARGETS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64 windows/arm64

.PHONY: build test test-arm64 conformance lint generate python demo-model zoo zoo-quantised examples
.PHONY: bench bench-float bench-int8 bench-decode bench-overhead gpu-bundle gpu-test gpu-bench
.PHONY: api api-baseline dist
.NOTPARALLEL:

build:
	go build -trimpath -o bin/kiln ./cmd/run

test:
	go test ./...

# Needs qemu-user and binutils-aarch64-linux-gnu. To save time it leaves out the generic level's subtests.
test-arm64:
	aarch64-linux-gnu-objdump --version >/dev/null
	go test -C tools ./asmgen/arm64
	GOARCH=arm64 go test -tags nocuda -exec qemu-aarch64 -skip '/^generic$$' ./internal/cpu/... ./cmd/run

# Needs Python 3.11 or later.
.PHONY: test-serve
test-serve: build .cache/tritonclient/installed
	.cache/tritonclient/bin/python internal/serve/testdata/tritonclient_test.py

.cache/tritonclient/installed: internal/serve/testdata/requirements.txt
	python3 -m venv $(@D)
	$(@D)/bin/pip install -q -r $<
	touch $@

# Needs micromamba.
conformance:
	models/fetch-onnx-tests.sh
	go test ./cmd/run -run Conformance -onnx-tests $(CURDIR)/.cache/onnx-tests

generate:
	go generate ./...

# Fails if the exported Go API differs from api/. `make test` does the same for commands and flags.
api:
	go test -C tools ./api
	go build -C tools -o ../bin/tools/ ./api
	bin/tools/api

api-baseline:
	go build -C tools -o ../bin/tools/ ./api
	bin/tools/api -write
	go test ./cmd/run -run Baseline -update-baseline

# Needs git.
dist:
	go build -C tools -o ../bin/tools/ ./dist
	bin/tools/dist $(DIST) $(TARGETS)

# Needs golangci-lint 2 and Python 3.11 or later.
lint: $(LINTERS)/ruff
	$(GOLANGCI_LINT) run ./...
	$(GOLANGCI_LINT) run --build-tags nocuda ./cmd/...
	cd tools && $(GOLANGCI_LINT) run ./...
	cd examples && $(GOLANGCI_LINT) run ./...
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

# ZOO is core, wide, all, or names from models/README.md.
zoo: build python
	$(PYTHON) -m models.zoo $(ZOO)
	bin/kiln test $$($(PYTHON) -m models.zoo --list $(ZOO)) --rtol 1e-3 --atol 1e-4

zoo-quantised: build python
	$(PYTHON) -m models.zoo quantised
	$(PYTHON) -m models.check_quantised

examples: RESNET := .cache/zoo/resnet50
examples: MINILM := .cache/examples/minilm
examples: python
	$(PYTHON) -m models.zoo resnet50 distilgpt2 --jobs 2
	.cache/venv/bin/hf download --quiet Xenova/all-MiniLM-L6-v2 onnx/model.onnx tokenizer.json --local-dir $(MINILM)
	go test -C examples -count=1 ./...
	go build -C examples -o ../bin/examples/ ./...
	bin/examples/classify $(RESNET)/model.onnx $(RESNET)/labels.txt $(RESNET)/photo.jpg
	bin/examples/rank $(MINILM)/onnx/model.onnx $(MINILM)/tokenizer.json \
		"How do I bake bread?" "The train leaves at nine." "Knead the dough, and let it rise."
	bin/examples/generate -tokens 24 .cache/zoo/distilgpt2/model.onnx "A kiln is an oven that"

# docs/performance.md describes these comparisons, and how to run others.
bench: bench-float bench-int8 bench-decode bench-overhead

bench-float: build python
	$(PYTHON) -m models.zoo core vit-base bert-base gpt2
	$(PYTHON) bench/compare.py

bench-int8: build python
	$(PYTHON) -m models.zoo minilm-int8 bert-base-int8 resnet50-qdq
	$(PYTHON) bench/compare.py --case int8

bench-decode: python
	$(PYTHON) -m models.zoo gpt2-cache smollm2-q4
	$(PYTHON) bench/decode.py
	$(PYTHON) bench/decode.py --accuracy-level 4 .cache/zoo/smollm2-q4

# Needs a C compiler, for the peer.
bench-overhead: python
	CGO_ENABLED=1 go run -C bench/overhead . \
		$$($(PYTHON) -c "import onnxruntime; print(onnxruntime.__path__[0])")/capi/libonnxruntime.so*

# Each of these makes bin/gpu. Copy it to a machine with a GPU, and there run its run.sh.
gpu-test: gpu-bundle
	echo devices kernels library traps models sanitize >$(BUNDLE)/steps

gpu-bench: gpu-bundle
	echo devices models compare bandwidth startup >$(BUNDLE)/steps

gpu-bundle:
	rm -rf $(BUNDLE)
	mkdir -p $(BUNDLE)/models $(BUNDLE)/bench/gpu
	go build -ldflags=-s -o $(BUNDLE)/kiln ./cmd/run
	go build -ldflags=-s -o $(BUNDLE)/timer ./bench/gpu
	go test -c -ldflags=-s -o $(BUNDLE)/ ./cuda ./cuda/internal/kernels
	cp -r testdata/traps $(BUNDLE)/
	cp -r models/zoo $(BUNDLE)/models/
	cp bench/gpu/compare.py $(BUNDLE)/bench/gpu/
	cp bench/gpu/bundle.sh $(BUNDLE)/run.sh
