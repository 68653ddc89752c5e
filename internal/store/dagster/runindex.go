package dagster

import (
	"context"
	"fmt"
	"slices"

	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// runGroup is some runs of which Dagster shows or looks up the newest.
type runGroup struct {
	// sort is job, schedule or sensor.
	sort, repository, name  string
	partitionSet, partition string
}

func (g runGroup) reason() string {
	if g.partition != "" {
		return fmt.Sprintf("newest run of job %q, partition %q (protect.partition_status)", g.name, g.partition)
	}
	return fmt.Sprintf("newest run of %s %q", g.sort, g.name)
}

func (r runRow) group(sort, name string) runGroup {
	return runGroup{sort: sort, repository: r.tags[repositoryTag], name: name}
}

func (r runRow) groups() []runGroup {
	job := r.group("job", r.job)
	groups := []runGroup{job}
	if r.partition != "" {
		job.partitionSet, job.partition = r.partitionSet, r.partition
		groups = append(groups, job)
	}
	if r.tags[scheduleTag] != "" {
		groups = append(groups, r.group("schedule", r.tags[scheduleTag]))
	}
	if r.tags[sensorTag] != "" {
		groups = append(groups, r.group("sensor", r.tags[sensorTag]))
	}
	return groups
}

// runIndex has what only all the run records together tell of one.
type runIndex struct {
	// newest has the id of each group's last record.
	newest map[runGroup]int64
	// lastScheduled has the latest time for which each schedule has runs. The tag is in UTC, and sorts as text.
	lastScheduled map[runGroup]string
	// retries has the runs that name a run as their parent or their root.
	retries map[string][]string
	// last is the highest id that has been read.
	last int64
}

func newRunIndex() runIndex {
	return runIndex{newest: map[runGroup]int64{}, lastScheduled: map[runGroup]string{}, retries: map[string][]string{}}
}

// runsInFlight is how many ids behind the last are read again, in case their transactions had not committed.
const runsInFlight = 50

// runReader runs work on the run records, in a transaction of its choice.
type runReader func(ctx context.Context, work func(runRecords) error) error

// update adds the records that have come since it was last called.
func (x *runIndex) update(ctx context.Context, read runReader) error {
	for after := x.last - runsInFlight; ; {
		var page []runRow
		err := read(ctx, func(records runRecords) (err error) {
			page, err = records.rows(ctx, fmt.Sprintf("id > %d ORDER BY id LIMIT %d", after, sqlrows.MaxValues))
			return err
		})
		if err != nil {
			return err
		}
		for _, r := range page {
			x.add(r)
		}
		if len(page) < sqlrows.MaxValues {
			return nil
		}
		after = page[len(page)-1].id
	}
}

func (x *runIndex) add(r runRow) {
	x.last = max(x.last, r.id)
	for _, group := range r.groups() {
		x.newest[group] = max(x.newest[group], r.id)
		if group.sort == "schedule" {
			x.lastScheduled[group] = max(x.lastScheduled[group], r.tags[scheduledTag])
		}
	}
	for _, parent := range r.parents {
		if !slices.Contains(x.retries[parent], r.run) {
			x.retries[parent] = append(x.retries[parent], r.run)
		}
	}
}

// descendantsOf lists a run's retries, their retries and so on. Some may have been deleted since.
func (x *runIndex) descendantsOf(run string) []string {
	family := []string{run}
	for i := 0; i < len(family); i++ {
		for _, retry := range x.retries[family[i]] {
			if !slices.Contains(family, retry) {
				family = append(family, retry)
			}
		}
	}
	return family[1:]
}

// withDescendants gives the ids of some runs and of all their descendants, in order.
func (x *runIndex) withDescendants(runs []string) []string {
	all := slices.Clone(runs)
	for _, run := range runs {
		all = append(all, x.descendantsOf(run)...)
	}
	slices.Sort(all)
	return slices.Compact(all)
}
