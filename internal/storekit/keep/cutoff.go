package keep

import (
	"fmt"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// Cutoff says how old something must be to go. At most one of Age, At and All is set, and with none it selects nothing.
type Cutoff struct {
	Age *retention.Duration
	At  time.Time
	All bool
	// Source says where an Age came from, if not from the user.
	Source string
}

// IsSet reports whether it can select anything.
func (c Cutoff) IsSet() bool { return c.Age != nil || !c.At.IsZero() || c.All }

// Passed is strict: what is exactly as old as the cutoff stays.
func (c Cutoff) Passed(t, now time.Time) bool {
	if c.Age != nil {
		return t.Before(c.Age.Before(now))
	}
	return c.All || t.Before(c.At)
}

// Keepers has the rule's window for something that has not passed the cutoff.
func (c Cutoff) Keepers(run retention.Run, setting string, start time.Time) []retention.Keeper {
	var f retention.Finding
	if c.Age != nil {
		storekit.KeepForWindow(&f, run, setting, *c.Age, start)
	} else if !c.Passed(start, run.Now) {
		f.Keepers = []retention.Keeper{{Kind: retention.ByRule, Name: setting + " is not set"}}
	}
	return f.Keepers
}

func (c Cutoff) String() string {
	switch {
	case c.All:
		return "of any age"
	case c.Age != nil && c.Source != "":
		return fmt.Sprintf("older than %s (%s)", c.Age, c.Source)
	case c.Age != nil:
		return "older than " + c.Age.String()
	}
	return "from before " + retention.FormatTime(c.At)
}
