//go:build cgo

package duckfile

import _ "github.com/duckdb/duckdb-go/v2" // the driver
