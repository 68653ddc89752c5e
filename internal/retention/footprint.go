package retention

import "context"

// Footprint is where a store, an archive or keeptil itself keeps files. No other store may delete them.
type Footprint struct {
	// Owner is what a plan and explain say keeps those files.
	Owner Keeper
	// Address is an absolute path or a bucket's URL, of one file or of a folder.
	Address string
	// Ending takes the place of Address where the owner could not be asked. Any file whose name ends so may be its own.
	Ending string
	// Plain is set for a folder of ordinary files with no bookkeeping. A store that lies deeper in it has its own files to itself.
	Plain bool
	// Server tells a Plain folder from one of the same name on another S3 server.
	Server string
}

// Footprints lists those of everything in the policy but one store. With ask it contacts the stores that alone know where their files are.
type Footprints func(ctx context.Context, ask bool) []Footprint

// List gives none for a store that was opened outside a policy.
func (f Footprints) List(ctx context.Context, ask bool) []Footprint {
	if f == nil {
		return nil
	}
	return f(ctx, ask)
}
