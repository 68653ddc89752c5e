version: "2"

run:
  tests: true

linters:
  default: standard
  enable:
    - bodyclose
    - depguard
    - durationcheck
    - errname
    - errorlint
    - forbidigo
    - misspell
    - nilerr
    - nolintlint
    - rowserrcheck
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    errcheck:
      exclude-functions:
        - (*github.com/google/renameio/v2.PendingFile).Cleanup
    nolintlint:
      require-explanation: true
      require-specific: true
    forbidigo:
      analyze-types: true
      forbid:
        - pattern: ^time\.(Now|Since|Until)$
          msg: use the injected retention.Clock
    # Imports point down the list in docs/architecture.md.
    depguard:
      rules:
        retention:
          files: ["**/internal/retention/**", "!$test"]
          deny:
            - {pkg: github.com/keeptil/keeptil, desc: the vocabulary imports nothing of ours}
            - {pkg: os$, desc: the vocabulary does no I/O}
        plumbing:
          files: ["**/internal/blob/**", "**/internal/sqldb/**", "**/internal/stall/**", "**/internal/overlap/**", "**/internal/tlsfiles/**", "**/internal/draft/**", "**/internal/localserver/**", "!$test"]
          list-mode: lax
          allow: [github.com/keeptil/keeptil/internal/overlap, github.com/keeptil/keeptil/internal/stall, github.com/keeptil/keeptil/internal/retention]
          deny: &ours
            - {pkg: github.com/keeptil/keeptil, desc: imports point down the list in docs/architecture.md}
        ducklake:
          files: ["**/internal/store/ducklake/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/keeptil/keeptil/internal/store/ducklake
            - github.com/keeptil/keeptil/internal/blob
            - github.com/keeptil/keeptil/internal/sqldb
            - github.com/keeptil/keeptil/internal/overlap
            - github.com/keeptil/keeptil/internal/tlsfiles
            - github.com/keeptil/keeptil/internal/stall
            - github.com/keeptil/keeptil/internal/retention
          deny: *ours
        lakefs:
          files: ["**/internal/store/lakefs/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/keeptil/keeptil/internal/store/lakefs
            - github.com/keeptil/keeptil/internal/draft
            - github.com/keeptil/keeptil/internal/blob
            - github.com/keeptil/keeptil/internal/sqldb
            - github.com/keeptil/keeptil/internal/overlap
            - github.com/keeptil/keeptil/internal/tlsfiles
            - github.com/keeptil/keeptil/internal/stall
            - github.com/keeptil/keeptil/internal/retention
          deny: *ours
        dagster:
          files: ["**/internal/store/dagster/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/keeptil/keeptil/internal/store/dagster
            - github.com/keeptil/keeptil/internal/draft
            - github.com/keeptil/keeptil/internal/blob
            - github.com/keeptil/keeptil/internal/sqldb
            - github.com/keeptil/keeptil/internal/overlap
            - github.com/keeptil/keeptil/internal/tlsfiles
            - github.com/keeptil/keeptil/internal/stall
            - github.com/keeptil/keeptil/internal/retention
          deny: *ours
        redis:
          files: ["**/internal/store/redis/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/keeptil/keeptil/internal/store/redis
            - github.com/keeptil/keeptil/internal/draft
            - github.com/keeptil/keeptil/internal/blob
            - github.com/keeptil/keeptil/internal/sqldb
            - github.com/keeptil/keeptil/internal/overlap
            - github.com/keeptil/keeptil/internal/tlsfiles
            - github.com/keeptil/keeptil/internal/stall
            - github.com/keeptil/keeptil/internal/retention
          deny: *ours
        jetstream:
          files: ["**/internal/store/jetstream/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/keeptil/keeptil/internal/store/jetstream
            - github.com/keeptil/keeptil/internal/draft
            - github.com/keeptil/keeptil/internal/blob
            - github.com/keeptil/keeptil/internal/sqldb
            - github.com/keeptil/keeptil/internal/overlap
            - github.com/keeptil/keeptil/internal/tlsfiles
            - github.com/keeptil/keeptil/internal/stall
            - github.com/keeptil/keeptil/internal/retention
          deny: *ours
        mongodb:
          files: ["**/internal/store/mongodb/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/keeptil/keeptil/internal/store/mongodb
            - github.com/keeptil/keeptil/internal/draft
            - github.com/keeptil/keeptil/internal/blob
            - github.com/keeptil/keeptil/internal/sqldb
            - github.com/keeptil/keeptil/internal/overlap
            - github.com/keeptil/keeptil/internal/tlsfiles
            - github.com/keeptil/keeptil/internal/stall
            - github.com/keeptil/keeptil/internal/retention
          deny: *ours
        policy:
          files: ["**/internal/policy/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/keeptil/keeptil/internal/blob
            - github.com/keeptil/keeptil/internal/sqldb
            - github.com/keeptil/keeptil/internal/overlap
            - github.com/keeptil/keeptil/internal/tlsfiles
            - github.com/keeptil/keeptil/internal/stall
            - github.com/keeptil/keeptil/internal/retention
          deny: *ours
        state:
          files: ["**/internal/state/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/keeptil/keeptil/internal/policy
            - github.com/keeptil/keeptil/internal/blob
            - github.com/keeptil/keeptil/internal/sqldb
            - github.com/keeptil/keeptil/internal/overlap
            - github.com/keeptil/keeptil/internal/tlsfiles
            - github.com/keeptil/keeptil/internal/stall
            - github.com/keeptil/keeptil/internal/retention
          deny: *ours
        archive:
          files: ["**/internal/archive/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/keeptil/keeptil/internal/state
            - github.com/keeptil/keeptil/internal/policy
            - github.com/keeptil/keeptil/internal/blob
            - github.com/keeptil/keeptil/internal/sqldb
            - github.com/keeptil/keeptil/internal/overlap
            - github.com/keeptil/keeptil/internal/tlsfiles
            - github.com/keeptil/keeptil/internal/stall
            - github.com/keeptil/keeptil/internal/retention
          deny: *ours
        audit:
          files: ["**/internal/audit/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/keeptil/keeptil/internal/archive
            - github.com/keeptil/keeptil/internal/state
            - github.com/keeptil/keeptil/internal/policy
            - github.com/keeptil/keeptil/internal/blob
            - github.com/keeptil/keeptil/internal/sqldb
            - github.com/keeptil/keeptil/internal/overlap
            - github.com/keeptil/keeptil/internal/tlsfiles
            - github.com/keeptil/keeptil/internal/stall
            - github.com/keeptil/keeptil/internal/retention
          deny: *ours
        obligation:
          files: ["**/internal/obligation/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/keeptil/keeptil/internal/audit
            - github.com/keeptil/keeptil/internal/archive
            - github.com/keeptil/keeptil/internal/state
            - github.com/keeptil/keeptil/internal/policy
            - github.com/keeptil/keeptil/internal/blob
            - github.com/keeptil/keeptil/internal/sqldb
            - github.com/keeptil/keeptil/internal/overlap
            - github.com/keeptil/keeptil/internal/tlsfiles
            - github.com/keeptil/keeptil/internal/stall
            - github.com/keeptil/keeptil/internal/retention
          deny: *ours
        engine:
          files: ["**/internal/engine/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/keeptil/keeptil/internal/obligation
            - github.com/keeptil/keeptil/internal/audit
            - github.com/keeptil/keeptil/internal/archive
            - github.com/keeptil/keeptil/internal/state
            - github.com/keeptil/keeptil/internal/policy
            - github.com/keeptil/keeptil/internal/blob
            - github.com/keeptil/keeptil/internal/sqldb
            - github.com/keeptil/keeptil/internal/overlap
            - github.com/keeptil/keeptil/internal/tlsfiles
            - github.com/keeptil/keeptil/internal/stall
            - github.com/keeptil/keeptil/internal/retention
          deny: *ours
        server:
          files: ["**/internal/server/**", "!$test"]
          deny:
            - {pkg: github.com/keeptil/keeptil/internal/store/, desc: it names no kind}
        cluster:
          files: ["**/internal/cluster/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/keeptil/keeptil/internal/engine
            - github.com/keeptil/keeptil/internal/policy
            - github.com/keeptil/keeptil/internal/overlap
            - github.com/keeptil/keeptil/internal/tlsfiles
            - github.com/keeptil/keeptil/internal/stall
          deny: *ours
        only-tests:
          files: ["!$test", "!**/internal/storetest/**", "!**/internal/testserver/**"]
          deny:
            - {pkg: github.com/keeptil/keeptil/internal/storetest, desc: only tests import it}
            - {pkg: github.com/keeptil/keeptil/internal/testserver, desc: only tests import it}
        nothing-imports-cli:
          files: ["**/internal/**", "!$test"]
          deny:
            - {pkg: github.com/keeptil/keeptil/internal/cli, desc: it is the top of the list}
  exclusions:
    presets: [std-error-handling]
    rules:
      - {path: '_test\.go$|^cmd/|^internal/(storetest|testserver)/', linters: [forbidigo]}
      - {path: 'internal/(retention/problem|cli/exit)\.go', linters: [errname]} # a list of problems and an exit code are errors only in passing

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
