// Package config decodes the sections of a policy, and says where in the file each problem is.
package config

import (
	"context"

	"github.com/keeptil/keeptil/internal/retention"
)

// Kind is one sort of system that keeptil can drive.
type Kind struct {
	Name string
	// Parse reads a store's part of the policy, and reports problems to the section.
	// It contacts nothing, and returns a Config even when there are problems.
	Parse func(*Section) retention.Config
	// Cover, if set, is for an obligation on a part of a store that is no rule, such as a table. It returns the RuleNames that
	// together have all of that part's data, or none for a text that names no part. It may add a name for the data that no rule takes.
	Cover func(config retention.Config, part string) (rules []string)
	// Personal gives what a Config's `personal` key says, or nil where it has none.
	Personal func(config retention.Config) *retention.Personal
	// Footprints says where a store keeps files, and contacts it only if ask is set. The policy fills in the owner.
	// Without it, a store has the file or folder that is its Location, if that is a path.
	Footprints func(ctx context.Context, config retention.Config, ask bool) []retention.Footprint
	// Memos are the sorts of memo that the kind fails on when they are damaged.
	Memos []retention.MemoSort
	// Discover may be nil.
	Discover Discover
	// Wrap, if set, stands in front of every store that is opened. Tests inject faults with it.
	Wrap func(retention.Store) retention.Store
}
