package ducklake

import (
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/sweep"
)

// Freed is the data of the note on the topic forecast: what the files and orphans stages free by three dates.
// Each figure includes the one before. It supposes that runs go on, and that nothing else changes.
type Freed struct {
	Now      retention.Tally `json:"now"`
	In30Days retention.Tally `json:"in_30_days"`
	In90Days retention.Tally `json:"in_90_days"`
}

// horizons are Freed's dates, in days from now.
var horizons = [...]int{0, 30, 90}

// never is the index of the horizon of a file that is not freed by any.
const never = len(horizons)

// outlook adds Freed up while the stages are scanned, by asking their own rules about later dates.
type outlook struct {
	// remaining are, for each horizon, the snapshots that do not expire in time for their files' grace to be over. Nil means all.
	remaining [len(horizons)][]int64
	freed     [len(horizons)]retention.Tally
	// added are the files that a table took from elsewhere. Several tables can have one, and it goes with the last.
	added map[sweep.Digest]outlookOfFile
	// erased are the files that an erasure will replace, by id.
	erased map[int64]savings
}

type outlookOfFile struct {
	horizon int
	size    int64
}

// atHorizon is the run as it would be on a horizon's date.
func atHorizon(run retention.Run, horizon int) retention.Run {
	run.Now = run.Now.Add(time.Duration(horizons[horizon]) * retention.Day)
	return run
}

// firstHorizon is the index of the first horizon by which something is due, or never.
func firstHorizon(isDue func(horizon int) bool) (horizon int) {
	for horizon < never && !isDue(horizon) {
		horizon++
	}
	return horizon
}

func (o *outlook) count(horizon int, size int64) {
	for ; horizon < never; horizon++ {
		o.freed[horizon].Add(retention.Tally{Items: 1, Bytes: size})
	}
}

// lookAhead works out which snapshots are left at the later horizons.
func (s snapshotStage) lookAhead(run retention.Run, v selection) {
	if s.job.Direct || s.job.Cleanup == nil || s.job.Cleanup.Age == nil {
		return
	}
	for horizon := 1; horizon < never; horizon++ {
		later := atHorizon(run, horizon)
		later.Now = s.job.Cleanup.Age.Before(later.Now)
		if later.Now.After(run.Now) {
			v.chosen, _ = s.job.Expire.choose(v.all, later.Now)
			s.outlook.remaining[horizon] = s.remaining(later, v)
		}
	}
}

// foreseeQueued counts a file that is in the queue, or that the plan puts there. It is called once for each.
func (r *fileRules) foreseeQueued(ref reference, f retention.Finding) {
	u := r.files[ref.digest]
	if r.job.Direct || !u.found() {
		return
	}
	r.outlook.count(firstHorizon(func(horizon int) bool {
		later := atHorizon(r.run, horizon)
		return r.isPastGrace(later, u.queuedAt()) && isDue(later, f)
	}), r.sizeOf(ref))
}

// foreseeStored counts a file that a snapshot still has after the plan.
func (r *fileRules) foreseeStored(ref reference) {
	if r.job.Direct {
		return
	}
	horizon := firstHorizon(func(horizon int) bool {
		remaining := r.outlook.remaining[horizon]
		hasLeft := remaining != nil && ref.span.End != catalog.Current && !ref.span.HasAny(remaining)
		return hasLeft && isDue(atHorizon(r.run, horizon), r.released(ref, r.lifeOf(ref)))
	})
	r.foreseeErased(ref, horizon)
	if byDuckLake(ref.place.Key) {
		r.outlook.count(horizon, ref.size)
		return
	}
	if r.outlook.added == nil {
		r.outlook.added = map[sweep.Digest]outlookOfFile{}
	}
	r.outlook.added[ref.digest] = outlookOfFile{horizon: max(horizon, r.outlook.added[ref.digest].horizon), size: ref.size}
}

// foresee counts a file that the catalog does not name.
func (s orphanStage) foresee(rules *fileRules, folders *folders, file blob.Object) {
	if s.job.Direct || !rules.isOrphan(folders, file) {
		return
	}
	f := rules.orphan(folders, file)
	s.outlook.count(firstHorizon(func(horizon int) bool { return isDue(atHorizon(rules.run, horizon), f) }), file.Size)
}

func isDue(run retention.Run, f retention.Finding) bool {
	item, selected := storekit.Decide(run, f, retention.Item{})
	return selected && item.Status == retention.Due
}

// reportFreed is for the last stage that deletes files.
func (l *Lake) reportFreed(run retention.Run) {
	if l.job.Direct {
		return
	}
	o := l.outlook
	for _, file := range o.added {
		o.count(file.horizon, file.size)
	}
	freed := Freed{Now: o.freed[0], In30Days: o.freed[1], In90Days: o.freed[2]}
	storekit.Notef(run, retention.Info, "forecast", freed, "%s", freed)
}

// String names only the dates by which something more goes.
func (f Freed) String() string {
	var parts []string
	var before retention.Tally
	dates := [...]string{"now", "within 30 days", "within 90 days"}
	for i, freed := range [...]retention.Tally{f.Now, f.In30Days, f.In90Days} {
		if freed != before {
			parts = append(parts, countedFiles(freed)+" "+dates[i])
		}
		before = freed
	}
	if len(parts) == 0 {
		return "no file will be due within 90 days"
	}
	return "runs will delete " + english.WordSeries(parts, "and")
}

func countedFiles(files retention.Tally) string {
	if files.Bytes == 0 {
		return storekit.Counted(files.Items, "file")
	}
	return storekit.Counted(files.Items, "file") + " (" + humanize.IBytes(uint64(files.Bytes)) + ")"
}
