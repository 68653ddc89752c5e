// Package retention is the vocabulary that the engine and every store share.
// It does no I/O.
package retention
