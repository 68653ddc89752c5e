//go:build cgo

package catalog

import _ "github.com/duckdb/duckdb-go/v2" // the driver, and the only thing that needs cgo
