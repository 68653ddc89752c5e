package ducklake

import (
	"fmt"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb/duckcli"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/keep"
)

// Job is the work of one run: a policy's, or one verb's. A stage whose field is nil is left out.
// Where a cutoff is not set, the lake's own option decides.
type Job struct {
	SetOption *Setting
	Rows      []RowRule
	Erase     *Erasure
	Compact   *Compaction
	Expire    *Expiry
	Cleanup   *keep.Cutoff
	Orphans   *keep.Cutoff
	// MinAge protects what open transactions need: recent snapshots, and files that are not yet committed.
	MinAge retention.Duration
	// Direct is for a verb. It goes under MinAge where that cannot harm a writer.
	Direct bool

	limits map[string]retention.Limits
}

var stageOrder = []string{StageOptions, StageCompact, StageSnapshots, StageFiles, StageOrphans}

func (j Job) has(stage string) bool {
	return map[string]bool{
		StageOptions: j.SetOption != nil, StageCompact: j.Erase != nil || j.Compact != nil, StageSnapshots: j.Expire != nil,
		StageFiles: j.Cleanup != nil, StageOrphans: j.Orphans != nil,
	}[stage]
}

// rulesOnData cover what has the values of rows, where nothing tells of which table.
func (j Job) rulesOnData() []string {
	return append(storekit.Filter([]string{StageCompact, StageSnapshots, StageFiles}, j.has), j.rowRuleNames()...)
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

// orOption fills an unset cutoff from the lake's option. An empty option leaves it unset, which selects nothing.
func orOption(c keep.Cutoff, options catalog.Options, key string, otherwise *retention.Duration) (keep.Cutoff, error) {
	value, present := options.Global(key)
	switch {
	case c.IsSet():
		return c, nil
	case !present:
		return keep.Cutoff{Age: otherwise, Source: "the default"}, nil
	case value == "":
		return c, nil
	}
	age, err := duckcli.ParseInterval(value)
	if err != nil {
		return c, fmt.Errorf("the lake's option %s: %w", key, err)
	}
	return keep.Cutoff{Age: &age, Source: "the lake's " + key}, nil
}
