package history

import (
	"math"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
)

// Never is the end, in Unix seconds, of what is kept for ever.
const Never = math.MaxInt64

// Period is how long a branch's past is retained.
type Period struct {
	Forever bool
	Length  retention.Duration
}

// End returns when a period that starts at the given Unix second is over.
func (p Period) End(start int64) int64 {
	if p.Forever {
		return Never
	}
	return p.Length.After(time.Unix(start, 0)).Unix()
}

func (p Period) String() string {
	if p.Forever {
		return "for ever"
	}
	return p.Length.String()
}

// Line is a branch, or what is left of one.
type Line struct {
	Tip    string
	Period Period
}

// Ends returns when each commit on the lines has been out of use for its longest period.
// That a tip is still some branch's head is for the caller to add.
//
// A commit is in use until its child on the line is made. Dates are set by clients and need not rise, so its
// own date counts too, and a walk never stops at an old one. It stops only where the same period has walked
// before, and only after crediting that commit with this child: lakeFS's own walk loses a fork point there.
func (g Graph) Ends(lines []Line) map[*Commit]int64 {
	type visit struct {
		commit *Commit
		period Period
	}
	ends, walked := map[*Commit]int64{}, map[visit]bool{}
	for _, line := range lines {
		var childDate int64
		for c := range g.Mainline(line.Tip) {
			ends[c] = max(ends[c], line.Period.End(max(c.Date, childDate)))
			if walked[visit{c, line.Period}] {
				break
			}
			walked[visit{c, line.Period}] = true
			childDate = c.Date
		}
	}
	return ends
}
