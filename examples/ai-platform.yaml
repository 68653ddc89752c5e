# yaml-language-server: $schema=../keeptil.schema.json
# Retention for the usual AI platform: short-term memory, workflow events, conversation history and pipelines.
# Set the four variables, check the patterns against your own names, and run `keeptil plan`.
version: 1
schedule: 1h

stores:
  memory:
    kind: redis
    url: ${REDIS_URL}
    keys:
      - {name: runs, match: "run_context_*", ttl: 30d}
      # Each read or write restarts the window. This needs Redis 7.2 or Valkey.
      # Where background saves take over 0.1% of the server's time, these keys go only if the rule has an `archive`.
      - {name: threads, match: "thread_context_*", ttl: 30d, sliding: true}

  events:
    kind: jetstream
    url: ${NATS_URL}
    streams:
      # Whichever ends first: above 3.86 messages a second, that is the count. The plan shows the window that you really get.
      - {name: workflows, match: "agent_*_stream", max_age: 30d, max_messages: 10_000_000}

  history:
    # With no rule, nothing is deleted, and the plan lists each collection with its size.
    kind: mongodb
    url: ${MONGODB_URL}
    database: aihub

  pipelines:
    # The defaults: DEBUG entries go after 7 days, INFO and WARNING after 60, and routine events after 30.
    kind: dagster
    url: ${DAGSTER_DATABASE_URL}

obligations:
  - {name: run-memory, covers: [memory/runs], keep_at_least: 29d}
