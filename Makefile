SHELL := bash
.SHELLFLAGS := -eu -o pipefail -c
.DEFAULT_GOAL := help
.DELETE_ON_ERROR:

export GOTOOLCHAIN := go1.27.3
export CGO_ENABLED := 0
export GOFLAGS := $(shell hack/goflags.sh)
export AWS_EC2_METADATA_DISABLED := true

# The compiler and the tests' servers get done sooner when they collect garbage less often.
build demo test verify: export GOGC ?= 300

TOOLS := bin/tools
PYTHON := bin/conda/python
export PATH := $(CURDIR)/$(TOOLS):$(PATH)

VERSION ?= dev
LDFLAGS := -s -w -X github.com/capkops/capkops/internal/version.Version=$(VERSION)

# Read by tests, and not linked.
TEST_MODULES := k8s.io/kops@v1.35.0 k8s.io/kops@v1.36.0
TEST_MODULES += sigs.k8s.io/cluster-api-provider-aws/v2@v2.13.0 sigs.k8s.io/cluster-api-provider-gcp@v1.13.1
TEST_MODULES += github.com/prometheus-operator/prometheus-operator@v0.92.1

# These start first, so that the others run beside them and no core is idle at the end.
SLOWEST_TESTS := ./controllers/internal/maintenancetest ./internal/agent ./controllers/internal/infracluster ./controllers ./cmd/capkops-manager ./controllers/internal/inplace
SLOWEST_TESTS += ./internal/cli ./bootstrap ./controllers/internal/enrollment

.PHONY: help build test test-race bench bench-rollout demo generate verify lint presubmit image release test-e2e clean

help: ## List the targets.
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-14s %s\n", $$1, $$2 }' Makefile

build: ## Build the CLI, the manager and the agent into bin/.
	@hack/progress.sh "Building capkops" go build -ldflags '$(LDFLAGS)' -o bin/ ./cmd/...

# To cache a result, go test would look up each of the millions of paths that the agent's tests open.
test: $(TOOLS)/kops $(TOOLS)/cluster-api-core $(TOOLS)/clusterctl $(TOOLS)/gcp-webhooks $(TOOLS)/fake-gcs-server $(TOOLS)/shellcheck $(TOOLS)/promtool ## Run the unit and integration tests. RUN=regexp picks some.
	@cd / && "$(CURDIR)/hack/progress.sh" "Fetching the sources that tests compare with" go mod download $(TEST_MODULES)
	@hack/progress.sh "Compiling" go build ./...
	KUBEBUILDER_ASSETS="$$(hack/api-server-assets.sh)" go test -ldflags '-s -w' -count=1 -p 4 -timeout 30m -run '$(value RUN)' $(SLOWEST_TESTS) ./...

test-race: $(TOOLS)/kops $(TOOLS)/cluster-api-core $(TOOLS)/clusterctl $(TOOLS)/gcp-webhooks $(TOOLS)/promtool ## Run the controllers' tests under the race detector, which needs a C compiler.
	KUBEBUILDER_ASSETS="$$(hack/api-server-assets.sh)" CGO_ENABLED=1 hack/progress.sh "Testing for races" \
	  go test -race -p 1 -timeout 30m -run '$(value RUN)' ./controllers/...

N ?= 1000
bench: build $(TOOLS)/cluster-api-kubeadm ## Time a burst of N Machines against the kubeadm provider. BENCH=--help lists more.
	@hack/progress.sh "Building the benchmark" go build -ldflags '-s -w' -o $(TOOLS)/bench ./hack/bench
	@assets="$$(hack/api-server-assets.sh)"; KUBEBUILDER_ASSETS="$$assets" exec $(TOOLS)/bench --machines=$(N) $(BENCH)

# conda-forge's etcd is too old for the API server to answer lists from its cache, so each list of a node's pods would read all pods.
bench-rollout: export TEST_ASSET_ETCD := $(CURDIR)/$(TOOLS)/etcd
bench-rollout: build $(TOOLS)/etcd ## Time an upgrade of N Machines with scripted agents. BENCH=--help lists more.
	@hack/progress.sh "Building the benchmark" go build -ldflags '-s -w' -o $(TOOLS)/bench-rollout ./hack/bench/rollout
	@assets="$$(hack/api-server-assets.sh)"; KUBEBUILDER_ASSETS="$$assets" exec $(TOOLS)/bench-rollout --machines=$(N) $(BENCH)

demo: build $(TOOLS)/kops $(TOOLS)/cluster-api-core ## Show the provider at work on loopback. KEEP=1 stays up.
	@hack/progress.sh "Building the demo" go build -ldflags '-s -w' -o $(TOOLS)/demo ./hack/demo
	@assets="$$(hack/api-server-assets.sh)"; KUBEBUILDER_ASSETS="$$assets" exec $(TOOLS)/demo $(if $(filter 1,$(KEEP)),--keep)

generate: $(TOOLS)/controller-gen ## Remake deep copies, CRDs, RBAC and the field reference.
	$(TOOLS)/controller-gen object crd paths=./api/... output:crd:dir=config/crd/bases
	$(TOOLS)/controller-gen rbac:roleName=manager paths=./controllers/... output:rbac:dir=config/rbac
	go run ./hack/manual

verify: $(TOOLS)/apidiff ## Fail if generated files or go.mod are out of date, or if a Go name or a CRD of the last release is broken.
	hack/verify-generated.sh
	@hack/progress.sh "Comparing Go names and CRDs with the last release" hack/verify-compatible.sh

lint: $(TOOLS)/golangci-lint $(TOOLS)/shellcheck $(TOOLS)/actionlint $(PYTHON)/.complete ## Run golangci-lint, go vet, shellcheck, actionlint, ruff and mypy.
	$(TOOLS)/golangci-lint run ./...
	go vet -tags e2e ./...
	git ls-files -z '*.sh' .ci/run | xargs -0 $(TOOLS)/shellcheck --external-sources
	$(TOOLS)/actionlint .github/workflows/*.yaml
	$(PYTHON)/bin/ruff check --no-cache e2e/moto
	$(PYTHON)/bin/ruff format --no-cache --diff e2e/moto
	$(PYTHON)/bin/mypy --config-file e2e/moto/pyproject.toml --cache-dir bin/mypy-cache e2e/moto

presubmit: verify lint test ## All that must pass before a change, short of the lab.

image: ## Write the manager's and the agent's images into dist/.
	hack/image.sh $(VERSION)

release: ## Write a release into dist/. Needs VERSION=vX.Y.Z; PLATFORMS=linux/amd64 narrows it.
	hack/release.sh $(VERSION)

test-e2e: ## Run the end-to-end tests in the lab. RUN=regexp picks some; KEEP=1 leaves the lab up.
	RUN='$(value RUN)' e2e/run.sh

clean: ## Remove what the other targets made.
	rm -rf bin dist _artifacts

# Programs under test are built from the module versions that the product links.
package.kops := k8s.io/kops/cmd/kops
package.nodeup := k8s.io/kops/cmd/nodeup
package.kops-controller := k8s.io/kops/cmd/kops-controller
package.clusterctl := sigs.k8s.io/cluster-api/cmd/clusterctl
package.cluster-api-core := sigs.k8s.io/cluster-api/core
package.cluster-api-kubeadm := sigs.k8s.io/cluster-api/bootstrap/kubeadm
$(addprefix $(TOOLS)/,kops nodeup kops-controller clusterctl cluster-api-core cluster-api-kubeadm): $(TOOLS)/%: go.mod
	@hack/progress.sh "Building $*" go build -ldflags '-s -w' -o $@ $(package.$*)
	@touch $@

# Each is a module of its own. All but etcd have the product's versions of what they share, so that those are compiled once.
package.etcd := go.etcd.io/etcd/server/v3
package.gcp-webhooks := .
package.fake-gcs-server := github.com/fsouza/fake-gcs-server
$(TOOLS)/gcp-webhooks: hack/gcp-webhooks/main.go
$(addprefix $(TOOLS)/,etcd gcp-webhooks fake-gcs-server): $(TOOLS)/%: hack/%/go.mod
	@hack/progress.sh "Building $*" go build -C hack/$* -ldflags '-s -w' -o $(CURDIR)/$@ $(package.$*)
	@touch $@

$(addprefix $(TOOLS)/,actionlint apidiff controller-gen golangci-lint kind kustomize setup-envtest): $(TOOLS)/%: hack/tools/go.mod
	@hack/progress.sh "Building $*" go build -C hack/tools -o $(CURDIR)/$@ "$$(go list -C hack/tools tool | grep -E '/$*(/v[0-9]+)?$$')"
	@touch $@

$(TOOLS)/shellcheck:
	@hack/install-shellcheck.sh $@

# One run of the script gives both.
$(TOOLS)/promtool: | $(TOOLS)/prometheus
$(TOOLS)/prometheus:
	@hack/install-prometheus.sh $(TOOLS)

# mypy checks the lab's Python against the moto that the lab runs.
$(PYTHON)/.complete: e2e/moto/packages.txt e2e/moto/lint-packages.txt
	@command -v micromamba >/dev/null || { echo "make lint needs micromamba, to fetch ruff and mypy: put it on PATH" >&2; exit 1; }
	@rm -rf $(PYTHON)
	@hack/progress.sh "Fetching ruff and mypy from conda-forge" micromamba create --yes --quiet --no-pyc \
	  --prefix "$(CURDIR)/$(PYTHON)" --override-channels --channel conda-forge $(addprefix --file ,$^)
	@touch $@
