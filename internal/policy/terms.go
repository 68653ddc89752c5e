package policy

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
)

// Terms are all that a policy says about what goes from one store, without secrets.
type Terms struct {
	// Settings are the store's own, those of every archive, and the variables that its kind reads.
	Settings map[string]string `json:"settings"`
	// Minimums are the keep_at_least lengths, by what they cover. Another store's count too: it may be the same system.
	Minimums map[string]retention.Duration `json:"minimums,omitempty"`

	// windows are the settings that keep more data the larger they are.
	windows map[string]bool
}

// Terms returns the terms for a store, which need not be in the policy.
func (p *Policy) Terms(store Store) Terms {
	terms := Terms{Settings: map[string]string{}, Minimums: map[string]retention.Duration{}, windows: map[string]bool{}}
	maps.Copy(terms.Settings, store.Settings)
	maps.Copy(terms.windows, store.windows)
	delete(terms.Settings, "schedule") // it changes when things go, not which
	for name, value := range store.variables {
		terms.Settings["$"+name] = value
	}
	for _, archive := range p.Archives {
		maps.Copy(terms.Settings, archive.Settings())
		terms.windows["archives."+archive.Name+".keep"] = true
	}
	for _, o := range p.Obligations {
		for _, covered := range o.Covers {
			key := covered + " from " + string(o.From)
			if o.KeepAtLeast != nil && o.KeepAtLeast.AtMost() > terms.Minimums[key].AtMost() {
				terms.Minimums[key] = *o.KeepAtLeast
			}
		}
	}
	return terms
}

// Digest is the same for the same terms.
func (t Terms) Digest() string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %v", t.Settings, t.Minimums)) // fmt sorts a map
	return hex.EncodeToString(sum[:])
}

// Changes lists the keys by which the terms may delete more than earlier ones did. It leaves out a window that has
// only grown, a new or longer minimum, and the archives for which uses is false.
func (t Terms) Changes(earlier Terms, uses func(archive string) bool) []string {
	var changed []string
	all := maps.Clone(t.Settings)
	maps.Copy(all, earlier.Settings)
	for key := range all {
		was := earlier.Settings[key]
		is := t.Settings[key]
		inArchive, isArchive := strings.CutPrefix(key, "archives.")
		unused := isArchive && !uses(inArchive[:max(strings.LastIndex(inArchive, "."), 0)])
		keepsMore := t.windows[key] && grew(was, is)
		if was != is && !unused && !keepsMore {
			changed = append(changed, key)
		}
	}
	for covered, was := range earlier.Minimums {
		if !t.Minimums[covered].Covers(was) {
			changed = append(changed, "keep_at_least on "+covered)
		}
	}
	slices.Sort(changed)
	return changed
}

// grew compares two settings that are lengths of time, or two that are numbers.
func grew(was, is string) bool {
	before, wasErr := strconv.ParseInt(was, 10, 64)
	after, isErr := strconv.ParseInt(is, 10, 64)
	if wasErr == nil && isErr == nil {
		return after > before
	}
	shorter, wasErr := retention.ParseDuration(was)
	longer, isErr := retention.ParseDuration(is)
	return wasErr == nil && isErr == nil && longer.Covers(shorter)
}
