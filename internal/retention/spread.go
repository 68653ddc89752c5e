package retention

import (
	"context"
	"encoding/json"
)

// Spread is how several workers share a store's work.
// Each call comes on a store that was opened for it, perhaps on another machine, and may be made again after a crash.
type Spread struct {
	// Split cuts the scan into parts, without scanning. A stage that no part names is scanned whole, and one that is not in the plan is not scanned.
	Split func(ctx context.Context, run Run) ([]Part, error)
	// ScanPart is Scan for one part. A part's stages are scanned in their order, on one store.
	ScanPart func(ctx context.Context, run Run, stage string, part Part, worker Worker, emit Emit) error
	// Sharing must not need the store's connection.
	Sharing func(stage string) Sharing
	// Waits, if set, picks the rules of a shared stage that build on its other rules. One worker applies
	// their batches, which have no watermarks, once all the others are done. It must not need the store's connection.
	Waits func(stage, rule string) bool
	// Prepare, if set, is work that one worker must do for a scope before any acts on it.
	Prepare func(ctx context.Context, run Run, stage, scope string, scratch Scratch) (json.RawMessage, error)
	// OpenShare is Open for one of several workers on a stage that is not Unshared. It and
	// its Applier leave alone whatever belongs to the whole stage. prepared is what Prepare returned.
	// stage is the one that will be asked to Look.
	OpenShare func(ctx context.Context, run Run, stage Stage, prepared json.RawMessage, scratch Scratch) (Applier, error)
	// Finish, if set, is work that one worker must do after each stage, even one with nothing due.
	Finish func(ctx context.Context, run Run, stage string, done Tally) error
}

// Part is a piece of a store's scan.
type Part struct {
	// Name tells it from the others in a note.
	Name   string          `json:"name"`
	Stages []string        `json:"stages"`
	Data   json.RawMessage `json:"data,omitempty"`
}

// Sharing says where a stage's batches may be cut, for several workers to apply at once. A Group is never cut.
type Sharing int

// The ways to share.
const (
	Unshared Sharing = iota
	ByScope
	ByBatch
)

// Scratch is the scratch space through which the workers of one scan or stage pass files.
type Scratch interface {
	// Put returns once all of the content can be read by its reference.
	Put(ctx context.Context, content []byte) (ref string, err error)
	// Get returns exactly what was put, or fails.
	Get(ctx context.Context, ref string) ([]byte, error)
}

// Worker is what the scan of a part can ask of the worker that runs it.
type Worker struct {
	Scratch
	// Delegate adds a part, which is scanned only if this one ends well.
	Delegate func(Part)
}
