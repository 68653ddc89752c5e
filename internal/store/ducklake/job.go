package ducklake

import (
	"fmt"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/storekit"
)

// Job is the work of one run: a policy's, or one verb's. A stage whose field is nil is left out.
type Job struct {
	SetOption *Setting
	Compact   *Compaction
	Expire    *Expiry
	Cleanup   *Cutoff
	Orphans   *Cutoff
	// MinAge protects what open transactions need: recent snapshots, and files that are not yet committed.
	MinAge retention.Duration
	// Direct is for a verb. It goes under MinAge where that cannot harm a writer.
	Direct bool

	limits map[string]retention.Limits
}

var stageOrder = []string{StageOptions, StageCompact, StageSnapshots, StageFiles, StageOrphans}

func (j Job) has(stage string) bool {
	return map[string]bool{
		StageOptions: j.SetOption != nil, StageCompact: j.Compact != nil, StageSnapshots: j.Expire != nil,
		StageFiles: j.Cleanup != nil, StageOrphans: j.Orphans != nil,
	}[stage]
}

func (j Job) isUnderMinAge(run retention.Run, made time.Time) bool {
	return !j.MinAge.IsZero() && !made.Before(j.MinAge.Before(run.Now))
}

func (j Job) minAgeReason() string {
	if j.Direct {
		return fmt.Sprintf("younger than --min-age (%s), so an open transaction may need it", j.MinAge)
	}
	return fmt.Sprintf("younger than min_age (%s)", j.MinAge)
}

// Cutoff says how old something must be. At most one field is set; with none, the lake's own option decides.
type Cutoff struct {
	Age *retention.Duration
	At  time.Time
	All bool

	// source says where an Age came from, if not from the user.
	source string
}

func (c Cutoff) isSet() bool { return c.Age != nil || !c.At.IsZero() || c.All }

// orOption fills an unset cutoff from the lake's option. An empty option leaves it unset, which selects nothing.
func (c Cutoff) orOption(options catalog.Options, key string, otherwise *retention.Duration) (Cutoff, error) {
	value, present := options.Global(key)
	switch {
	case c.isSet():
		return c, nil
	case !present:
		return Cutoff{Age: otherwise, source: "the default"}, nil
	case value == "":
		return c, nil
	}
	age, err := catalog.ParseInterval(value)
	if err != nil {
		return c, fmt.Errorf("the lake's option %s: %w", key, err)
	}
	return Cutoff{Age: &age, source: "the lake's " + key}, nil
}

// passed is strict, as DuckLake's own is: what is exactly as old as the cutoff stays.
func (c Cutoff) passed(t, now time.Time) bool {
	if c.Age != nil {
		return t.Before(c.Age.Before(now))
	}
	return c.All || t.Before(c.At)
}

// keepers has the rule's window for something that has not passed the cutoff.
func (c Cutoff) keepers(run retention.Run, setting string, start time.Time) []retention.Keeper {
	var f retention.Finding
	if c.Age != nil {
		storekit.KeepForWindow(&f, run, setting, *c.Age, start)
	} else if !c.passed(start, run.Now) {
		f.Keepers = []retention.Keeper{{Kind: retention.ByRule, Name: setting + " is not set"}}
	}
	return f.Keepers
}

func (c Cutoff) String() string {
	switch {
	case c.All:
		return "of any age"
	case c.Age != nil && c.source != "":
		return fmt.Sprintf("older than %s (%s)", c.Age, c.source)
	case c.Age != nil:
		return "older than " + c.Age.String()
	}
	return "from before " + retention.FormatTime(c.At)
}
