version: "2"
run:
  build-tags: [e2e]
  timeout: 30m
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - forbidigo
    - gocritic
    - gocyclo
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
  settings:
    gocyclo:
      min-complexity: 18
    nolintlint:
      require-explanation: true
      require-specific: true
    errcheck:
      exclude-functions:
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
        - (io.Closer).Close
    forbidigo:
      analyze-types: true
      forbid:
        - pattern: \.(Unmarshal.*|YAMLToJSON.*|ToJSON|New.*Decod.*)$
          pkg: yaml(/v\d|\.v\d)?$
          msg: decode YAML with internal/yamlinput, which limits its expanded size
        - pattern: \.(Decode|Codecs|ParseRawYaml|YamlUnmarshal|YAMLToJSON)$
          pkg: ^k8s\.io/kops/(pkg/kopscodecs|pkg/apis/kops|upup/pkg/fi/utils)$
          msg: call yamlinput.Check first, which limits the expanded size of YAML
        - pattern: \.(Load|LoadFromFile|RESTConfigFromKubeConfig|NewClientConfigFromBytes)$
          pkg: ^k8s\.io/client-go/tools/clientcmd$
          msg: decode a kubeconfig with internal/yamlinput, which limits its expanded size
    revive:
      rules:
        - name: context-as-argument
          arguments:
            - allowTypesBefore: "*testing.T,testing.TB"
        - name: error-return
        - name: error-strings
        - name: indent-error-flow
        - name: receiver-naming
        - name: unused-parameter
        - name: var-naming
    depguard:
      rules:
        api:
          files: ["**/api/**", "!$test"]
          list-mode: strict
          allow:
            - $gostd
            - k8s.io/apimachinery
            - sigs.k8s.io/cluster-api/api
            - github.com/capkops/capkops/api
        kops-only-in-bootstrap:
          files: ["$all", "!${config-path}/bootstrap/**"]
          deny:
            - pkg: k8s.io/kops
              desc: only bootstrap/ may import kOps
        bootstrap:
          files: ["${config-path}/bootstrap/**", "!$test"]
          deny:
            - pkg: github.com/capkops/capkops/controllers
              desc: rendering must work without a cluster
            - pkg: sigs.k8s.io/controller-runtime
              desc: rendering must work without a cluster
        clouds:
          files: ["$all", "!$test", "!${config-path}/internal/cloud/supported/**"]
          deny:
            - pkg: github.com/capkops/capkops/internal/cloud/aws
              desc: reach a cloud through its interface
            - pkg: github.com/capkops/capkops/internal/cloud/gce
              desc: reach a cloud through its interface
        manager:
          files: ["${config-path}/controllers/**", "${config-path}/cmd/capkops-manager/**", "!$test"]
          deny:
            - pkg: github.com/capkops/capkops/internal/generate
              desc: the manager calls no compute API
        maintenance-rules:
          files: ["${config-path}/internal/maintenance/**", "${config-path}/internal/packages/**", "!$test"]
          deny:
            - pkg: sigs.k8s.io/cluster-api
              desc: the rules see plain values
            - pkg: sigs.k8s.io/controller-runtime
              desc: the rules do no I/O
            - pkg: k8s.io/client-go
              desc: the rules do no I/O
            - pkg: k8s.io/utils/clock
              desc: the rules are told the time
        maintenance-reconcilers:
          files: ["${config-path}/controllers/internal/**", "!$test"]
          deny:
            - pkg: github.com/capkops/capkops/controllers/internal/scheduler
              desc: reconcilers share state through nodestate, and do not call each other
            - pkg: github.com/capkops/capkops/controllers/internal/noderun
              desc: reconcilers share state through nodestate, and do not call each other
            - pkg: github.com/capkops/capkops/controllers/internal/kopspackage
              desc: reconcilers share state through nodestate, and do not call each other
        test-helpers:
          files: ["$all", "!$test", "!${config-path}/internal/test/**", "!${config-path}/hack/**", "!${config-path}/e2e/**"]
          deny:
            - pkg: github.com/capkops/capkops/internal/test
              desc: the product links no test helper
        agent:
          files: ["**/internal/agent/**", "**/internal/protocol/**", "**/cmd/capkops-agent/**", "!$test"]
          deny:
            - pkg: github.com/capkops/capkops/bootstrap
              desc: the agent links no kOps or cloud code
            - pkg: github.com/capkops/capkops/controllers
              desc: the agent links no kOps or cloud code
            - pkg: sigs.k8s.io/controller-runtime
              desc: the agent must stay small
        agent-jobs:
          files: ["**/internal/agent/**", "!**/internal/agent/jobs.go", "!$test"]
          deny:
            - pkg: github.com/capkops/capkops/internal/agent/upgrade$
              desc: only jobs.go tells the kinds of job apart
            - pkg: github.com/capkops/capkops/internal/agent/packages$
              desc: only jobs.go tells the kinds of job apart
  exclusions:
    rules:
      - linters: [forbidigo]
        path: _test\.go$|^(internal/yamlinput|internal/test|hack|e2e)/
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/capkops/capkops]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
