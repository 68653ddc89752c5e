package cli

import (
	"cmp"
	"runtime/debug"
)

// build is what the go command stamped into the binary. It stamps no commit with `go run` or -buildvcs=false.
type build struct {
	Version string `json:"version"`
	Commit  string `json:"commit,omitempty"`
	// IsModified is set if the clone had changes that were not committed.
	IsModified bool `json:"modified,omitempty"`
}

func thisBuild() build {
	info, _ := debug.ReadBuildInfo()
	return buildOf(cmp.Or(info, &debug.BuildInfo{}))
}

func buildOf(info *debug.BuildInfo) build {
	b := build{Version: cmp.Or(info.Main.Version, "(devel)")}
	for _, setting := range info.Settings {
		switch setting.Key {
		case "vcs.revision":
			b.Commit = setting.Value
		case "vcs.modified":
			b.IsModified = setting.Value == "true"
		}
	}
	return b
}

func (b build) String() string {
	switch {
	case b.Commit == "":
		return b.Version + ", from an unknown commit; scripts/install records it"
	case b.IsModified:
		return b.Version + ", from commit " + b.Commit + " with changes"
	}
	return b.Version + ", from commit " + b.Commit
}
