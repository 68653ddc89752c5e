package storekit

import (
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
)

// MatchesAll reports whether one of the patterns is "*".
func MatchesAll(globs ...retention.Glob) bool {
	return slices.ContainsFunc(globs, func(g retention.Glob) bool { return g.String() == "*" })
}

// SpellsOut reports whether one of the patterns is the name itself. Some things are too precious for a wildcard to select.
func SpellsOut(globs retention.Globs, name string) bool {
	return slices.ContainsFunc(globs, func(g retention.Glob) bool { return g.IsLiteral() && g.Prefix() == name })
}

// Shadows reports whether some patterns plainly match every name that another does.
func Shadows(globs retention.Globs, other retention.Glob) bool {
	return !other.IsZero() && slices.ContainsFunc(globs, func(g retention.Glob) bool {
		takesItsPrefix := g.String() == g.Prefix()+"*" && strings.HasPrefix(other.Prefix(), g.Prefix())
		return g.String() == other.String() || other.IsLiteral() && g.Match(other.Prefix()) || takesItsPrefix
	})
}

// Nested reports whether one of two prefixes starts with the other, so that a name can have both.
func Nested(a, b string) bool { return strings.HasPrefix(a, b) || strings.HasPrefix(b, a) }

// MayOverlap reports whether some name may match both lists. It errs towards yes, and a nil list matches all.
func MayOverlap(these, those retention.Globs) bool {
	return these == nil || those == nil || slices.ContainsFunc(these, func(a retention.Glob) bool {
		return slices.ContainsFunc(those, func(b retention.Glob) bool {
			switch {
			case a.IsLiteral():
				return b.Match(a.Prefix())
			case b.IsLiteral():
				return a.Match(b.Prefix())
			}
			return Nested(a.Prefix(), b.Prefix())
		})
	})
}
