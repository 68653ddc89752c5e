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
    # Imports point down the list in docs/architecture.md. A file must pass every rule that names it.
    depguard:
      rules:
        retention:
          files: ["**/internal/retention/**"]
          deny: &ours [{pkg: github.com/keeptil/keeptil, desc: &down imports point down the list in docs/architecture.md}]
        no-io:
          files: ["**/internal/{retention,config}/**"]
          deny: [{pkg: os$, desc: the vocabulary and the decoder do no I/O}]
        plumbing:
          files: ["**/internal/{config,blob,sqldb,httpjson,retry,stall,overlap,tlsfiles,localserver}/**"]
          list-mode: lax
          deny: *ours
          allow:
            - github.com/keeptil/keeptil/internal/retention
            - github.com/keeptil/keeptil/internal/config
            - github.com/keeptil/keeptil/internal/blob
            - github.com/keeptil/keeptil/internal/sqldb
            - github.com/keeptil/keeptil/internal/retry
            - github.com/keeptil/keeptil/internal/stall
            - github.com/keeptil/keeptil/internal/overlap
            - github.com/keeptil/keeptil/internal/tlsfiles
        # The stores and the core import only each other and the plumbing. The rules after this one put them in order.
        stores-and-core:
          files: ["**/internal/{storekit,store,policy,state,archive,audit,obligation,session,engine}/**"]
          list-mode: lax
          deny: *ours
          allow:
            - github.com/keeptil/keeptil/internal/retention
            - github.com/keeptil/keeptil/internal/config
            - github.com/keeptil/keeptil/internal/blob
            - github.com/keeptil/keeptil/internal/sqldb
            - github.com/keeptil/keeptil/internal/retry
            - github.com/keeptil/keeptil/internal/stall
            - github.com/keeptil/keeptil/internal/overlap
            - github.com/keeptil/keeptil/internal/tlsfiles
            - github.com/keeptil/keeptil/internal/httpjson
            - github.com/keeptil/keeptil/internal/store # and storekit
            - github.com/keeptil/keeptil/internal/policy
            - github.com/keeptil/keeptil/internal/state
            - github.com/keeptil/keeptil/internal/archive
            - github.com/keeptil/keeptil/internal/audit
            - github.com/keeptil/keeptil/internal/obligation
            - github.com/keeptil/keeptil/internal/session
        below-policy:
          files: ["**/internal/{storekit,store}/**"]
          deny: [{pkg: github.com/keeptil/keeptil/internal/policy, desc: *down}]
        below-state:
          files: ["**/internal/{storekit,store,policy}/**"]
          deny: [{pkg: github.com/keeptil/keeptil/internal/state, desc: *down}]
        below-archive:
          files: ["**/internal/{storekit,store,policy,state}/**"]
          deny: [{pkg: github.com/keeptil/keeptil/internal/archive, desc: *down}]
        below-audit:
          files: ["**/internal/{storekit,store,policy,state,archive}/**"]
          deny: [{pkg: github.com/keeptil/keeptil/internal/audit, desc: *down}]
        below-obligation:
          files: ["**/internal/{storekit,store,policy,state,archive,audit}/**"]
          deny: [{pkg: github.com/keeptil/keeptil/internal/obligation, desc: *down}]
        below-session:
          files: ["**/internal/{storekit,store,policy,state,archive,audit,obligation}/**"]
          deny: [{pkg: github.com/keeptil/keeptil/internal/session, desc: *down}]
        core-needs-no-store:
          files: ["**/internal/{policy,state,archive,audit,obligation,engine}/**"]
          deny: [{pkg: github.com/keeptil/keeptil/internal/store/, desc: *down}]
        commands:
          files: ["**/internal/{inspect,erasure,people,legalhold,restore,cluster}/**"]
          deny: [{pkg: github.com/keeptil/keeptil/internal/server, desc: *down}]
        names-no-kind:
          files: ["**/internal/{storekit,session,inspect,erasure,people,legalhold,restore,cluster,server,cli/cmdkit}/**"]
          deny: [{pkg: github.com/keeptil/keeptil/internal/store/, desc: it names no kind}]
        # A kind imports its own folders, and no other kind.
        dagster:
          files: ["**/internal/store/**", "!**/internal/store/dagster/**"]
          deny: [{pkg: github.com/keeptil/keeptil/internal/store/dagster, desc: &apart what kinds share goes in storekit}]
        bucket:
          files: ["**/internal/store/**", "!**/internal/store/bucket/**"]
          deny: [{pkg: github.com/keeptil/keeptil/internal/store/bucket, desc: *apart}]
        ducklake:
          files: ["**/internal/store/**", "!**/internal/store/ducklake/**"]
          deny: [{pkg: github.com/keeptil/keeptil/internal/store/ducklake, desc: *apart}]
        jetstream:
          files: ["**/internal/store/**", "!**/internal/store/jetstream/**"]
          deny: [{pkg: github.com/keeptil/keeptil/internal/store/jetstream, desc: *apart}]
        lakefs:
          files: ["**/internal/store/**", "!**/internal/store/lakefs/**"]
          deny: [{pkg: github.com/keeptil/keeptil/internal/store/lakefs, desc: *apart}]
        mongodb:
          files: ["**/internal/store/**", "!**/internal/store/mongodb/**"]
          deny: [{pkg: github.com/keeptil/keeptil/internal/store/mongodb, desc: *apart}]
        redis:
          files: ["**/internal/store/**", "!**/internal/store/redis/**"]
          deny: [{pkg: github.com/keeptil/keeptil/internal/store/redis, desc: *apart}]
        sql:
          files: ["**/internal/store/**", "!**/internal/store/sql/**"]
          deny: [{pkg: github.com/keeptil/keeptil/internal/store/sql, desc: *apart}]
        only-tests:
          files: ["$all", "!**/internal/testing/**"]
          deny: [{pkg: github.com/keeptil/keeptil/internal/testing, desc: only tests import it}]
        nothing-imports-cli:
          files: ["**/internal/**", "!**/internal/cli/**"]
          deny: [{pkg: github.com/keeptil/keeptil/internal/cli, desc: it is the top of the list}]
  exclusions:
    presets: [std-error-handling]
    rules:
      - {path: '_test\.go$', linters: [depguard]}
      - {path: '_test\.go$|^cmd/|^internal/testing/', linters: [forbidigo]}
      - {path: 'internal/(config/problem|cli/cmdkit/exit)\.go', linters: [errname]} # a list of problems and an exit code are errors only in passing

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
