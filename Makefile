# `sam build` runs make in a copy that has no .git, but names the clone's own Makefile.
VERSION ?= $(shell git -C "$$(dirname '$(strip $(MAKEFILE_LIST))')" describe --tags --always --dirty 2>/dev/null || echo dev)
TOOLS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/offramp/tools
BENCH ?= .
INTERRUPT_SEED ?= 1
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
FUNCTION_ARCH ?= arm64
# Real nodes need root. To run only their tests with it, set this to a command such as `sudo -E`.
AS_ROOT ?=

# One set of flags for every target but race, so that the AWS SDK is compiled once.
export CGO_ENABLED = 0
export GOFLAGS := $(GOFLAGS) -trimpath
export OFFRAMP_TOOLS = $(TOOLS)/bin

BUILD = go build -tags lambda.norpc -ldflags '-s -w -X main.version=$(VERSION)'
# `make lint` runs vet. Here it would analyse every dependency once more for each set of flags.
TEST = go test -vet=off
E2E = $(TEST) -count=1 -tags e2e

.PHONY: build command purge test-server build-Function dist generate demo test interrupted race race-build e2e nodes bench lint clean

build: command
	GOOS=linux $(BUILD) -o bin/bootstrap ./lambda

command: purge
	$(BUILD) -o bin/offramp ./cmd/offramp

# Without the VCS stamp, `make` and `sam build` make the same bytes, which the SSM document knows by their digests.
purge:
	GOOS=linux GOARCH=amd64 $(BUILD) -buildvcs=false -o bin/route-purge-amd64 ./ssmdoc/route-purge
	GOOS=linux GOARCH=arm64 $(BUILD) -buildvcs=false -o bin/route-purge-arm64 ./ssmdoc/route-purge
	ln -f bin/route-purge-$(shell go env GOARCH) bin/route-purge

test-server:
	GOOS=linux $(BUILD) -o bin/test-server ./internal/sandbox/realnodes/server

# `sam build` runs this target for the resource named Function.
# SAM doesn't tell make the template's architecture, so for x86_64 run `FUNCTION_ARCH=x86_64 sam build`.
build-Function: purge
	$(if $(filter arm64 x86_64 amd64,$(FUNCTION_ARCH)),,$(error FUNCTION_ARCH is '$(FUNCTION_ARCH)', not arm64 or x86_64))
	GOOS=linux GOARCH=$(subst x86_64,amd64,$(FUNCTION_ARCH)) $(BUILD) -o '$(ARTIFACTS_DIR)/bootstrap' ./lambda
	cp bin/route-purge-amd64 bin/route-purge-arm64 '$(ARTIFACTS_DIR)/'
	bash hack/pin-document bin/route-purge-amd64 bin/route-purge-arm64 >'$(ARTIFACTS_DIR)/route-purge.yaml'
	if [ -e function.kubeconfig ]; then install -m 644 function.kubeconfig '$(ARTIFACTS_DIR)/'; fi

dist: purge
	VERSION='$(VERSION)' PLATFORMS='$(PLATFORMS)' FUNCTION_ARCH='$(FUNCTION_ARCH)' hack/dist $(BUILD)

# The module and the kustomizations each need their own copy of these files. Tests hold the copies equal.
generate:
	go generate ./ssmdoc
	cp rbac.yaml kustomize/base/
	cp rbac/machines.yaml kustomize/machines/
	cp rbac/delete-node.yaml kustomize/components/delete-node/

demo: command
	bin/offramp demo

test: purge
	$(TEST) -timeout 30m ./...

# `make interrupted` and `make race` run the scenarios that match this, and `make verify` runs them all.
SCENARIOS ?= Surge|Replica|Workload|Quorum|HandOver|Crash|Lease

# Each scenario runs undisturbed, with a hand-over, and with a crash.
interrupted: purge
	$(TEST) -timeout 60m ./test/scenario -run '$(SCENARIOS)' -interrupt=handover,crash -interrupt-seed=$(INTERRUPT_SEED)

# The race detector needs a C compiler, and compiles every dependency again. The generated API clients are the
# largest, so they are compiled without optimisation, which is quicker.
RACE = -race -gcflags='github.com/aws/aws-sdk-go-v2/service/...=-N -l -dwarf=false' -gcflags='k8s.io/api/...=-N -l -dwarf=false'
RACE_TEST = CGO_ENABLED=1 $(TEST) $(RACE)
RACE_SEEDS ?= 5

# It can crash when two threads fire timers of one synctest bubble (see golang/go#78156), so the suites on virtual time get one thread.
race: purge
	$(RACE_TEST) $$(go list ./... | grep -v /test/)
	$(RACE_TEST) -cpu 1 -timeout 90m ./test/scenario -run '$(SCENARIOS)'
	$(RACE_TEST) -cpu 1 -timeout 90m ./test/simulation -seeds $(RACE_SEEDS)

# This only fills the build cache, for a caller that has CPU to spare before `make race`.
race-build:
	CGO_ENABLED=1 go build $(RACE) ./...

# `make verify` runs these.
SLOW_E2E = TestTheSimulationCatchesPlantedFaults|TestTheEKSExample|TestTheKopsExample|TestBadVariablesAreRefusedByCause|TestADestroyWarns

# Most of these tests wait more than they compute, so many run at once.
e2e: build
	hack/install-tools '$(TOOLS)' control-plane emulator python bird terraform
	'$(OFFRAMP_TOOLS)/cfn-lint' template.yaml
	$(E2E) -timeout 30m -p 3 -parallel 6 -skip '$(SLOW_E2E)' $$(go list -tags e2e ./test/e2e/... | grep -vE '/(controllers|nodes)$$')
	$(TEST) -count=1 -timeout 30m -parallel 12 ./internal/sandbox ./test/scenario -control-plane

# A case that is left out here runs in `make verify`.
NODE_CASES ?= TestADepartureDropsNoRequest/(both|single)|TestAChangedRoutePurge
NODE_RUNS ?= 1
nodes: build test-server
	hack/install-tools '$(TOOLS)' control-plane nodes emulator
	$(E2E) -exec '$(AS_ROOT)' -v -count=$(NODE_RUNS) -timeout 60m -run '$(NODE_CASES)' ./test/e2e/nodes

# The checks that are too slow for .ci/run. A release needs both.
VERIFY_ALONE = verify-nodes verify-controllers verify-terraform
VERIFY_TOGETHER = verify-race verify-faults verify-interrupted
.PHONY: verify verify-seeds $(VERIFY_ALONE) $(VERIFY_TOGETHER)

# The seeds come first, since they find the most. Much of the next group has only one thread.
# The last runs beside real programs, which a busy machine would starve.
verify: verify-seeds
	$(MAKE) -j3 $(VERIFY_TOGETHER)
	$(MAKE) -j1 $(VERIFY_ALONE)

verify-nodes:
	$(MAKE) nodes NODE_CASES=. NODE_RUNS=5

verify-controllers: build
	hack/install-tools '$(TOOLS)' control-plane controllers python
	$(E2E) -timeout 30m ./test/e2e/controllers

verify-terraform: build
	hack/install-tools '$(TOOLS)' python terraform
	$(E2E) -timeout 30m -parallel 6 ./test/e2e/terraform
	$(TEST) -count=1 -timeout 60m ./test/scenario -terraform ../../terraform

verify-interrupted:
	$(MAKE) interrupted SCENARIOS=.

verify-seeds:
	$(TEST) -count=1 -timeout 5h ./test/simulation -seeds 3000

verify-faults:
	hack/install-tools '$(TOOLS)' control-plane
	$(E2E) -timeout 2h -run TestTheSimulationCatchesPlantedFaults ./test/e2e

verify-race:
	$(MAKE) race SCENARIOS=. RACE_SEEDS=100
	$(RACE_TEST) -cpu 1 -timeout 90m ./test/scale
	$(RACE_TEST) -timeout 30m ./test/rollout

bench: build test-server
	hack/install-tools '$(TOOLS)' control-plane nodes emulator bird
	$(E2E) -p 1 -run '^$$' -bench '$(BENCH)' -benchtime 1x -timeout 60m $$(go list -tags e2e ./test/... | grep -v '/nodes$$')
	$(E2E) -exec '$(AS_ROOT)' -run '^$$' -bench '$(BENCH)' -benchtime 1x -timeout 60m ./test/e2e/nodes
	$(TEST) -count=1 -v -run '$(BENCH)' -timeout 60m ./test/scale -full

# golangci-lint includes vet, and covers the tests too. Each checkout has its own cache,
# since a shared one reports findings under another checkout's paths, and ignores their nolint comments.
lint:
	hack/install-tools '$(TOOLS)' lint
	GOLANGCI_LINT_CACHE='$(CURDIR)/bin/lint-cache' '$(OFFRAMP_TOOLS)/golangci-lint' run
	'$(OFFRAMP_TOOLS)/actionlint' .github/workflows/*.yaml

clean:
	rm -rf bin dist .aws-sam
