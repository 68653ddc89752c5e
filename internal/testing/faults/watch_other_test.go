//go:build !linux

package faults

import (
	"testing"

	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func watchFiles(t *testing.T, _ func(path string), _ ...string) {
	testserver.Skip(t, "only on Linux can the test watch files")
}
