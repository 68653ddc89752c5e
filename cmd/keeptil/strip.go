//go:build linux && !debug

package main

// Symbols and debugging tables would be a quarter of the program, so even a plain `go build` leaves them out.
// Stack traces and profiles do not need them. For a debugger, build with `-tags debug`.

// #cgo LDFLAGS: -Wl,-s -Wl,--no-export-dynamic
import "C"
