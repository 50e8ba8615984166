# ./... stops at a nested module, so the targets loop over the modules.
MODULES := . $(wildcard contrib/bulkhead*) examples/checkout monitoring integration bench
EACH := set -e; for m in $(MODULES); do echo "== $$m"; cd "$(CURDIR)/$$m";

FLAGS ?=
ROUNDS ?= 15
SEED ?= 1
SEEDS ?= 10
WORLDS ?= 100
BENCH := -test.run ^$$ -test.benchmem -test.benchtime 150ms -test.bench
LONG := Growth|IdleMemory
LINT_VERSION := v2.15.0
LINT := $(CURDIR)/bin/golangci-lint-$(LINT_VERSION)

.PHONY: test test-recent quick lint arena worlds bench bench-adapters soak install-check

# Add flags for go test with, for example, FLAGS=-race.
test:
	@$(EACH) go test $(FLAGS) ./...; done

# The adapters require the oldest libraries that work. This tests recent ones too.
test-recent: test-recent-grpc test-recent-redis
test-recent-grpc: RECENT := google.golang.org/grpc@v1.86.0
test-recent-redis: RECENT := github.com/redis/go-redis/v9@v9.24.0
test-recent-%:
	@mkdir -p bin
	cp contrib/bulkhead$*/go.mod bin/recent-$*.mod
	go -C contrib/bulkhead$* get -t -modfile ../../bin/recent-$*.mod $(RECENT) .
	go -C contrib/bulkhead$* test -modfile ../../bin/recent-$*.mod $(FLAGS) .

# The root module alone, without its long tests.
quick:
	go test -short $(FLAGS) ./...

lint: $(LINT)
	@unformatted=$$(gofmt -l .); test -z "$$unformatted" || { echo "not formatted: $$unformatted"; exit 1; }
	@$(EACH) go mod tidy -diff; go vet ./...; "$(LINT)" run ./...; done

$(LINT):
	GOBIN="$(CURDIR)/bin" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)
	mv bin/golangci-lint "$@"

# Prints the tables of calls served, over SEEDS worlds from SEED, and redraws the chart.
arena:
	@go -C bench/arena test -run Report -timeout 1h -seed $(SEED) -seeds $(SEEDS) -chart "$(CURDIR)/docs/arena.svg"

# Checks each policy over WORLDS random worlds, drawn from SEED.
worlds:
	go test -count=1 -v -timeout 2h ./internal/simulation -seed $(SEED) -worlds $(WORLDS)

# Each round runs every contestant once, so that drift in the machine hits all
# alike. The LONG benchmarks do not measure time, and run once, as do those that
# take turns by themselves.
bench:
	@mkdir -p bin
	@go -C bench test -c -o ../bin/bench.test .
	@go -C contrib/bulkheadprom test -c -o ../../bin/scrape.test .
	@go -C contrib/bulkheadconfig test -c -o ../../bin/reload.test .
	@bin/bench.test $(BENCH) '$(LONG)' > bin/bench.out
	@bin/bench.test $(BENCH) Turns -test.benchtime 15s >> bin/bench.out
	@set -e; for round in 1 2 3 4 5; do bin/bench.test $(BENCH) Isolation; done >> bin/bench.out
	@set -e; for round in $$(seq $(ROUNDS)); do echo "round $$round of $(ROUNDS)" >&2; \
		bin/bench.test $(BENCH) . -test.skip '$(LONG)|Turns|Isolation'; bin/scrape.test $(BENCH) BenchmarkScrape; bin/reload.test $(BENCH) BenchmarkReload; done >> bin/bench.out
	@go -C bench run ./report < bin/bench.out

bench-adapters:
	@set -e; for m in dashboard $(wildcard contrib/bulkhead*); do \
		go -C $$m test -run '^$$' -bench . -benchmem -count 3 .; done

soak:
	go test -count=1 -v -timeout 30m ./internal/soak -calls 1000000

install-check:
	go -C integration test -count=1 -v -timeout 20m ./install -install
