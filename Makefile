LINT_VERSION := v2.15.0
LINT := bin/golangci-lint-$(LINT_VERSION)
APIDIFF_VERSION := v0.0.0-20261121134650-e1094eeca1b5
APIDIFF := bin/apidiff-$(APIDIFF_VERSION)
AXE_VERSION := 4.14.1
AXE_SHA256 := e6b0ce02b84d892e2e33e403485e7f3d6c29e2be6df65daf44d89ba564139745
AXE := bin/axe-$(AXE_VERSION).js
SQLITE := examples/sqlite
INBOX := tests/inbox/suite
BROWSER_TESTS := tests/browser
KAFKA := tests/kafka/cluster.sh

# Runs a command against a new Apache Kafka of NODES nodes, and fails if that does not start.
NODES ?= 1
ON_KAFKA = set -e; MILLRACE_TEST_BROKERS=$$($(KAFKA) start $(NODES)); export MILLRACE_TEST_BROKERS; \
	trap '$(KAFKA) stop' EXIT; trap 'exit 1' INT TERM; \
	MILLRACE_TEST_SECURED=$$($(KAFKA) secured); export MILLRACE_TEST_SECURED;

# Nodes that live for minutes would spend more on Java's optimising compiler than it saves. The benchmarks keep it.
kafka own-kafka postgres reconnect chaos chaos-short chaos-controls: export JDK_JAVA_OPTIONS = -XX:TieredStopAtLevel=1

.PHONY: ci fmt vet lint tidy compat released-api test outside browser race-build race kafka own-kafka postgres reconnect chaos chaos-short chaos-controls bench bench-inbox
.NOTPARALLEL:

# The steps that only compile take the time in which the tests wait. The chaos test needs the cores to itself.
ci:
	@mkdir -p bin; nice -n 19 $(MAKE) race-build fmt vet lint tidy >bin/static.log 2>&1 & \
	$(MAKE) compat test outside browser reconnect race own-kafka postgres kafka; tests=$$?; \
	wait $$!; static=$$?; cat bin/static.log; test $$tests = 0 && test $$static = 0
	$(MAKE) chaos-short

fmt:
	@unformatted=$$(gofmt -l .) && test -z "$$unformatted" || { echo "run gofmt -w on: $$unformatted"; exit 1; }

vet:
	go vet -tags reconnect,ownkafka ./...
	go -C $(SQLITE) vet ./...
	go -C $(INBOX) vet .
	go -C $(INBOX) vet -tags postgres .
	go -C $(BROWSER_TESTS) vet .

lint: $(LINT)
	$(LINT) run
	cd $(SQLITE) && ../../$(LINT) run
	cd $(INBOX) && ../../../$(LINT) run && ../../../$(LINT) run --build-tags postgres
	cd $(BROWSER_TESTS) && ../../$(LINT) run

$(LINT):
	GOBIN="$(CURDIR)/bin" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)
	mv bin/golangci-lint $@

tidy:
	go mod tidy -diff
	go -C $(SQLITE) mod tidy -diff
	go -C $(INBOX) mod tidy -diff
	go -C $(BROWSER_TESTS) mod tidy -diff

compat: $(APIDIFF)
	APIDIFF=$(APIDIFF) tests/compat.sh
	go test -run 'AreKept$$' ./tests/

# Records the API of the commit RELEASE, for compat to compare with.
RELEASE ?= $(shell cat tests/testdata/api/COMMIT)
released-api: $(APIDIFF)
	APIDIFF=$(APIDIFF) tests/compat.sh record $(RELEASE)

$(APIDIFF):
	GOBIN="$(CURDIR)/bin" go install golang.org/x/exp/cmd/apidiff@$(APIDIFF_VERSION)
	mv bin/apidiff $@

test:
	go test ./...
	go -C $(SQLITE) test ./...

outside:
	tests/outside.sh

# The tests mostly wait, so more of them run at once than there may be cores. BROWSER_FLAGS takes flags for go test.
browser: $(AXE)
	MILLRACE_TEST_AXE="$(CURDIR)/$(AXE)" go -C $(BROWSER_TESTS) test -count=1 -parallel 6 $(BROWSER_FLAGS) .

$(AXE):
	mkdir -p bin
	cd bin && npm pack --silent --ignore-scripts axe-core@$(AXE_VERSION)
	echo "$(AXE_SHA256)  bin/axe-core-$(AXE_VERSION).tgz" | sha256sum -c
	tar -xzOf bin/axe-core-$(AXE_VERSION).tgz package/axe.min.js >$@.part
	rm bin/axe-core-$(AXE_VERSION).tgz
	mv $@.part $@

# Fills Go's build cache for the steps that use the race detector.
race-build:
	go list -race -test -deps -export ./... >/dev/null

# The black-box tests get the race detector in the step kafka.
race:
	go test -race $$(go list ./... | grep -v '/tests$$')

kafka:
	$(ON_KAFKA) go test -race -count=1 -timeout 15m ./tests/; go -C $(SQLITE) test -count=1 ./...

# These tests start a node each, to damage its log or to give it other settings.
own-kafka:
	go test -race -count=1 -tags ownkafka -run OnOwnKafka ./tests/

postgres:
	$(ON_KAFKA) tests/postgres.sh go -C $(INBOX) test -race -count=1 -timeout 5m -tags postgres .

reconnect:
	$(ON_KAFKA) go test -count=1 -tags reconnect -run TestWatermillReconnect ./tests/

SEED ?= 1
chaos chaos-short chaos-controls: NODES = 3
# By default a broker looks for transactions that have timed out only every 10 s, which is long beside the test's timeouts.
chaos chaos-short chaos-controls: export MILLRACE_KAFKA_SETTINGS = transaction.abort.timed.out.transaction.cleanup.interval.ms=1000
# CHAOS takes flags for tests/chaos.
chaos:
	$(ON_KAFKA) go run ./tests/chaos -seed $(SEED) $(CHAOS)

chaos-short:
	$(ON_KAFKA) go run ./tests/chaos -seed $(SEED) -short $(CHAOS)

# The checker must find outputs twice when the members have no transactions, and when their transactions are not fenced.
chaos-controls:
	tests/chaos/unfenced.sh bin/unfenced
	$(ON_KAFKA) go run ./tests/chaos -seed $(SEED) -short -control -expect once; \
	go run -overlay bin/unfenced/overlay.json ./tests/chaos -seed $(SEED) -short -transactions -expect once

# BENCH takes flags for tests/bench.
bench:
	$(ON_KAFKA) go run ./tests/bench $(BENCH); go test -run '^$$' -bench . -benchtime 5x -timeout 1h ./tests/

bench-inbox:
	$(ON_KAFKA) tests/postgres.sh go -C $(INBOX) test -tags postgres -run '^$$' -bench . -benchtime 9x .
