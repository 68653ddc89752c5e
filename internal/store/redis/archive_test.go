package redis_test

const archivedRule = `
  - {name: runs, match: "run_*", ttl: 30d, archive: {to: cold}}`
