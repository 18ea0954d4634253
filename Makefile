VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
TOOLS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/offramp/tools
BENCH ?= .
INTERRUPT_SEED ?= 1
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
FUNCTION_ARCH ?= arm64

# One set of flags for every target but race, so that the AWS SDK is compiled once.
export CGO_ENABLED = 0
export GOFLAGS := $(GOFLAGS) -trimpath
export OFFRAMP_TOOLS = $(TOOLS)/bin

BUILD = go build -tags lambda.norpc -ldflags '-s -w -X main.version=$(VERSION)'

.PHONY: build command purge build-Function dist generate demo test race e2e bench lint clean

build: command
	GOOS=linux $(BUILD) -o bin/bootstrap ./lambda

command: purge
	$(BUILD) -o bin/offramp ./cmd/offramp

purge:
	GOOS=linux GOARCH=amd64 $(BUILD) -o bin/route-purge-amd64 ./ssmdoc/route-purge
	GOOS=linux GOARCH=arm64 $(BUILD) -o bin/route-purge-arm64 ./ssmdoc/route-purge
	ln -f bin/route-purge-$(shell go env GOARCH) bin/route-purge

# `sam build` runs this target for the resource named Function.
# SAM doesn't tell make the template's architecture, so for x86_64 run `FUNCTION_ARCH=x86_64 sam build`.
build-Function: purge
	$(if $(filter arm64 x86_64 amd64,$(FUNCTION_ARCH)),,$(error FUNCTION_ARCH is '$(FUNCTION_ARCH)', not arm64 or x86_64))
	GOOS=linux GOARCH=$(subst x86_64,amd64,$(FUNCTION_ARCH)) $(BUILD) -o '$(ARTIFACTS_DIR)/bootstrap' ./lambda
	cp bin/route-purge-amd64 bin/route-purge-arm64 '$(ARTIFACTS_DIR)/'
	if [ -e function.kubeconfig ]; then install -m 644 function.kubeconfig '$(ARTIFACTS_DIR)/'; fi

dist: purge
	VERSION='$(VERSION)' PLATFORMS='$(PLATFORMS)' FUNCTION_ARCH='$(FUNCTION_ARCH)' hack/dist $(BUILD)

# The template, the module and the kustomizations each need their own copy of these files. Tests hold the copies equal.
generate:
	go generate ./ssmdoc
	cp rbac.yaml kustomize/base/
	cp rbac/machines.yaml kustomize/machines/
	cp rbac/delete-node.yaml kustomize/components/delete-node/

demo: command
	bin/offramp demo

# The scenarios run apart for their flags: each story is told undisturbed, with a hand-over, and with a crash.
test: purge
	go test $$(go list ./... | grep -v '/test/scenario$$')
	go test -timeout 30m ./test/scenario -interrupt=handover,crash -interrupt-seed=$(INTERRUPT_SEED)

# The race detector needs a C compiler, and compiles every dependency again.
# It can crash when two threads fire timers of one synctest bubble (see golang/go#78156), so the suites on virtual time get one thread.
VIRTUAL = ./test/scenario ./test/scale ./test/simulation
race: purge
	CGO_ENABLED=1 go test -race -cpu 1 -timeout 45m $(VIRTUAL)
	CGO_ENABLED=1 go test -race $$(go list ./... | grep -vF $(VIRTUAL:./%=-e /%))

# Most of these tests wait more than they compute, so many run at once. The module's take longest, and start first.
e2e: build
	hack/install-tools '$(TOOLS)' control-plane controllers emulator python bird terraform
	'$(OFFRAMP_TOOLS)/cfn-lint' template.yaml
	go test -count=1 -timeout 30m -parallel 6 -tags e2e ./test/e2e/terraform ./test/e2e/...
	go test -count=1 -parallel 12 ./internal/sandbox -control-plane
	nice -n 19 go test -count=1 ./test/scenario -terraform ../../terraform & module=$$!; \
	go test -count=1 -parallel 12 ./test/scenario -control-plane; status=$$?; \
	wait $$module && exit $$status

bench: build
	hack/install-tools '$(TOOLS)' control-plane emulator bird
	go test -tags e2e -p 1 -run '^$$' -bench '$(BENCH)' -benchtime 1x -timeout 60m ./test/...
	go test -count=1 -v -run '$(BENCH)' -timeout 60m ./test/scale -full

lint:
	hack/install-tools '$(TOOLS)' lint
	go vet -tags e2e ./...
	'$(OFFRAMP_TOOLS)/golangci-lint' run
	'$(OFFRAMP_TOOLS)/actionlint' .github/workflows/*.yaml

clean:
	rm -rf bin dist .aws-sam
