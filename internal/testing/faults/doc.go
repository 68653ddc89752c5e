// Package faults has only tests: a seeded campaign of crashes, broken connections and full disks,
// against the built program and real servers. See docs/faults.md.
package faults
