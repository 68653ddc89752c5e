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
          deny: &ours
            - {pkg: github.com/keeptil/keeptil, desc: imports point down the list in docs/architecture.md}
        no-io:
          files: ["**/internal/retention/**", "**/internal/config/**", "!$test"]
          deny:
            - {pkg: os$, desc: the vocabulary and the decoder do no I/O}
        plumbing:
          files: ["**/internal/config/**", "**/internal/blob/**", "**/internal/sqldb/**", "**/internal/retry/**", "**/internal/stall/**", "**/internal/overlap/**", "**/internal/tlsfiles/**", "**/internal/localserver/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/keeptil/keeptil/internal/retention
            - github.com/keeptil/keeptil/internal/config
            - github.com/keeptil/keeptil/internal/retry
            - github.com/keeptil/keeptil/internal/stall
            - github.com/keeptil/keeptil/internal/overlap
          deny: *ours
        storekit:
          files: ["**/internal/storekit/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/keeptil/keeptil/internal/storekit
            - github.com/keeptil/keeptil/internal/retention
            - github.com/keeptil/keeptil/internal/config
            - github.com/keeptil/keeptil/internal/blob
            - github.com/keeptil/keeptil/internal/sqldb
            - github.com/keeptil/keeptil/internal/retry
            - github.com/keeptil/keeptil/internal/stall
            - github.com/keeptil/keeptil/internal/overlap
            - github.com/keeptil/keeptil/internal/tlsfiles
          deny: *ours
        ducklake:
          files: ["**/internal/store/ducklake/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/keeptil/keeptil/internal/store/ducklake
            - github.com/keeptil/keeptil/internal/storekit
            - github.com/keeptil/keeptil/internal/retention
            - github.com/keeptil/keeptil/internal/config
            - github.com/keeptil/keeptil/internal/blob
            - github.com/keeptil/keeptil/internal/sqldb
            - github.com/keeptil/keeptil/internal/retry
            - github.com/keeptil/keeptil/internal/stall
            - github.com/keeptil/keeptil/internal/overlap
            - github.com/keeptil/keeptil/internal/tlsfiles
          deny: *ours
        lakefs:
          files: ["**/internal/store/lakefs/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/keeptil/keeptil/internal/store/lakefs
            - github.com/keeptil/keeptil/internal/storekit
            - github.com/keeptil/keeptil/internal/retention
            - github.com/keeptil/keeptil/internal/config
            - github.com/keeptil/keeptil/internal/blob
            - github.com/keeptil/keeptil/internal/sqldb
            - github.com/keeptil/keeptil/internal/retry
            - github.com/keeptil/keeptil/internal/stall
            - github.com/keeptil/keeptil/internal/overlap
            - github.com/keeptil/keeptil/internal/tlsfiles
          deny: *ours
        dagster:
          files: ["**/internal/store/dagster/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/keeptil/keeptil/internal/store/dagster
            - github.com/keeptil/keeptil/internal/storekit
            - github.com/keeptil/keeptil/internal/retention
            - github.com/keeptil/keeptil/internal/config
            - github.com/keeptil/keeptil/internal/blob
            - github.com/keeptil/keeptil/internal/sqldb
            - github.com/keeptil/keeptil/internal/retry
            - github.com/keeptil/keeptil/internal/stall
            - github.com/keeptil/keeptil/internal/overlap
            - github.com/keeptil/keeptil/internal/tlsfiles
          deny: *ours
        redis:
          files: ["**/internal/store/redis/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/keeptil/keeptil/internal/store/redis
            - github.com/keeptil/keeptil/internal/storekit
            - github.com/keeptil/keeptil/internal/retention
            - github.com/keeptil/keeptil/internal/config
            - github.com/keeptil/keeptil/internal/blob
            - github.com/keeptil/keeptil/internal/sqldb
            - github.com/keeptil/keeptil/internal/retry
            - github.com/keeptil/keeptil/internal/stall
            - github.com/keeptil/keeptil/internal/overlap
            - github.com/keeptil/keeptil/internal/tlsfiles
          deny: *ours
        jetstream:
          files: ["**/internal/store/jetstream/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/keeptil/keeptil/internal/store/jetstream
            - github.com/keeptil/keeptil/internal/storekit
            - github.com/keeptil/keeptil/internal/retention
            - github.com/keeptil/keeptil/internal/config
            - github.com/keeptil/keeptil/internal/blob
            - github.com/keeptil/keeptil/internal/sqldb
            - github.com/keeptil/keeptil/internal/retry
            - github.com/keeptil/keeptil/internal/stall
            - github.com/keeptil/keeptil/internal/overlap
            - github.com/keeptil/keeptil/internal/tlsfiles
          deny: *ours
        mongodb:
          files: ["**/internal/store/mongodb/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/keeptil/keeptil/internal/store/mongodb
            - github.com/keeptil/keeptil/internal/storekit
            - github.com/keeptil/keeptil/internal/retention
            - github.com/keeptil/keeptil/internal/config
            - github.com/keeptil/keeptil/internal/blob
            - github.com/keeptil/keeptil/internal/sqldb
            - github.com/keeptil/keeptil/internal/retry
            - github.com/keeptil/keeptil/internal/stall
            - github.com/keeptil/keeptil/internal/overlap
            - github.com/keeptil/keeptil/internal/tlsfiles
          deny: *ours
        policy:
          files: ["**/internal/policy/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/keeptil/keeptil/internal/retention
            - github.com/keeptil/keeptil/internal/config
            - github.com/keeptil/keeptil/internal/blob
            - github.com/keeptil/keeptil/internal/sqldb
            - github.com/keeptil/keeptil/internal/retry
            - github.com/keeptil/keeptil/internal/stall
            - github.com/keeptil/keeptil/internal/overlap
            - github.com/keeptil/keeptil/internal/tlsfiles
          deny: *ours
        state:
          files: ["**/internal/state/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/keeptil/keeptil/internal/policy
            - github.com/keeptil/keeptil/internal/retention
            - github.com/keeptil/keeptil/internal/config
            - github.com/keeptil/keeptil/internal/blob
            - github.com/keeptil/keeptil/internal/sqldb
            - github.com/keeptil/keeptil/internal/retry
            - github.com/keeptil/keeptil/internal/stall
            - github.com/keeptil/keeptil/internal/overlap
            - github.com/keeptil/keeptil/internal/tlsfiles
          deny: *ours
        archive:
          files: ["**/internal/archive/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/keeptil/keeptil/internal/state
            - github.com/keeptil/keeptil/internal/policy
            - github.com/keeptil/keeptil/internal/retention
            - github.com/keeptil/keeptil/internal/config
            - github.com/keeptil/keeptil/internal/blob
            - github.com/keeptil/keeptil/internal/sqldb
            - github.com/keeptil/keeptil/internal/retry
            - github.com/keeptil/keeptil/internal/stall
            - github.com/keeptil/keeptil/internal/overlap
            - github.com/keeptil/keeptil/internal/tlsfiles
          deny: *ours
        audit:
          files: ["**/internal/audit/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/keeptil/keeptil/internal/archive
            - github.com/keeptil/keeptil/internal/state
            - github.com/keeptil/keeptil/internal/policy
            - github.com/keeptil/keeptil/internal/retention
            - github.com/keeptil/keeptil/internal/config
            - github.com/keeptil/keeptil/internal/blob
            - github.com/keeptil/keeptil/internal/sqldb
            - github.com/keeptil/keeptil/internal/retry
            - github.com/keeptil/keeptil/internal/stall
            - github.com/keeptil/keeptil/internal/overlap
            - github.com/keeptil/keeptil/internal/tlsfiles
          deny: *ours
        obligation:
          files: ["**/internal/obligation/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/keeptil/keeptil/internal/audit
            - github.com/keeptil/keeptil/internal/archive
            - github.com/keeptil/keeptil/internal/state
            - github.com/keeptil/keeptil/internal/policy
            - github.com/keeptil/keeptil/internal/retention
            - github.com/keeptil/keeptil/internal/config
            - github.com/keeptil/keeptil/internal/blob
            - github.com/keeptil/keeptil/internal/sqldb
            - github.com/keeptil/keeptil/internal/retry
            - github.com/keeptil/keeptil/internal/stall
            - github.com/keeptil/keeptil/internal/overlap
            - github.com/keeptil/keeptil/internal/tlsfiles
          deny: *ours
        session:
          files: ["**/internal/session/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/keeptil/keeptil/internal/obligation
            - github.com/keeptil/keeptil/internal/audit
            - github.com/keeptil/keeptil/internal/archive
            - github.com/keeptil/keeptil/internal/state
            - github.com/keeptil/keeptil/internal/policy
            - github.com/keeptil/keeptil/internal/retention
            - github.com/keeptil/keeptil/internal/config
            - github.com/keeptil/keeptil/internal/blob
            - github.com/keeptil/keeptil/internal/sqldb
            - github.com/keeptil/keeptil/internal/retry
            - github.com/keeptil/keeptil/internal/stall
            - github.com/keeptil/keeptil/internal/overlap
            - github.com/keeptil/keeptil/internal/tlsfiles
          deny: *ours
        engine:
          files: ["**/internal/engine/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/keeptil/keeptil/internal/session
            - github.com/keeptil/keeptil/internal/obligation
            - github.com/keeptil/keeptil/internal/audit
            - github.com/keeptil/keeptil/internal/archive
            - github.com/keeptil/keeptil/internal/state
            - github.com/keeptil/keeptil/internal/policy
            - github.com/keeptil/keeptil/internal/retention
            - github.com/keeptil/keeptil/internal/config
            - github.com/keeptil/keeptil/internal/blob
            - github.com/keeptil/keeptil/internal/sqldb
            - github.com/keeptil/keeptil/internal/retry
            - github.com/keeptil/keeptil/internal/stall
            - github.com/keeptil/keeptil/internal/overlap
            - github.com/keeptil/keeptil/internal/tlsfiles
          deny: *ours
        commands:
          files: ["**/internal/inspect/**", "**/internal/legalhold/**", "**/internal/restore/**", "**/internal/cluster/**", "!$test"]
          deny:
            - {pkg: github.com/keeptil/keeptil/internal/store/, desc: it names no kind}
            - {pkg: github.com/keeptil/keeptil/internal/server, desc: imports point down the list in docs/architecture.md}
        server:
          files: ["**/internal/server/**", "!$test"]
          deny:
            - {pkg: github.com/keeptil/keeptil/internal/store/, desc: it names no kind}
        only-tests:
          files: ["!$test", "!**/internal/testing/**"]
          deny:
            - {pkg: github.com/keeptil/keeptil/internal/testing, desc: only tests import it}
        nothing-imports-cli:
          files: ["**/internal/**", "!**/internal/cli/**", "!$test"]
          deny:
            - {pkg: github.com/keeptil/keeptil/internal/cli, desc: it is the top of the list}
  exclusions:
    presets: [std-error-handling]
    rules:
      - {path: '_test\.go$|^cmd/|^internal/testing/', linters: [forbidigo]}
      - {path: 'internal/(config/problem|cli/cmdkit/exit)\.go', linters: [errname]} # a list of problems and an exit code are errors only in passing

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
