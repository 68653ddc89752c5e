package bench

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keeptil/keeptil/internal/store/lakefs/ranges"
	"github.com/keeptil/keeptil/internal/store/lakefs/standin"
)

// entriesPerRange is lakeFS's default for the average range.
const entriesPerRange = 50_000

// lakeFiles is a storage namespace that is filled in loads of one size. Each load has a folder of its own, and a partition under data/.
type lakeFiles struct {
	t       *testing.T
	folder  string
	perLoad int
	written time.Time
	// ranges are the metarange's records of those that are written, by their loads.
	ranges map[string]standin.Record
}

func newLakeFiles(t *testing.T, folder string, perLoad int) *lakeFiles {
	must(t, os.MkdirAll(filepath.Join(folder, "_lakefs"), 0o700))
	return &lakeFiles{t: t, folder: folder, perLoad: perLoad, written: time.Now().AddDate(-2, 0, 0), ranges: map[string]standin.Record{}}
}

// key names the nth file of a load in storage. Keys rise with both numbers, and are as long as lakeFS's.
func (*lakeFiles) key(load, n int) string {
	return fmt.Sprintf("data/g%019d/%08x%012x", load, n, (uint64(load)<<32|uint64(n))*0x9e3779b97f4a7c15>>16)
}

// entry is the nth object of a load by path, which is another order than that of the files.
func (l *lakeFiles) entry(load, n int) (path, key string) {
	const prime = 7919
	return fmt.Sprintf("tables/events/load=%05d/part-%05d.parquet", load, n), l.key(load, n*prime%l.perLoad)
}

// keys lists the files of some loads.
func (l *lakeFiles) keys(loads []int) (keys []string) {
	for _, load := range loads {
		for n := range l.perLoad {
			keys = append(keys, l.key(load, n))
		}
	}
	return keys
}

// store writes the loads' files, which are empty. Those that are to be collected must be past the grace.
func (l *lakeFiles) store(loads []int, aged bool) {
	var group errgroup.Group
	group.SetLimit(4)
	for _, load := range loads {
		group.Go(func() error {
			err := os.MkdirAll(filepath.Dir(filepath.Join(l.folder, l.key(load, 0))), 0o700)
			for n := 0; n < l.perLoad && err == nil; n++ {
				path := filepath.Join(l.folder, l.key(load, n))
				err = os.WriteFile(path, nil, 0o600)
				if err == nil && aged {
					err = os.Chtimes(path, l.written, l.written)
				}
			}
			return err
		})
	}
	must(l.t, group.Wait())
}

func (l *lakeFiles) writeTable(records []standin.Record) (id string) {
	file := standin.Packed(records)
	id = fmt.Sprintf("%x", sha256.Sum256(file))
	must(l.t, os.WriteFile(filepath.Join(l.folder, "_lakefs", id), file, 0o600))
	return id
}

// writeRange returns the record of the range for its metarange.
func (l *lakeFiles) writeRange(first, last string, records []standin.Record) standin.Record {
	return standin.NewRecord(last, l.writeTable(records), standin.Message{}.Text(1, first).Text(2, last).Number(4, int64(len(records))))
}

// tree writes the metarange of some loads, which are in order. As in lakeFS, one more load rewrites the whole range that it falls in.
func (l *lakeFiles) tree(loads []int) (metaRange string) {
	var all []standin.Record
	for some := range slices.Chunk(loads, max(1, int(entriesPerRange**scale)/l.perLoad)) {
		name := fmt.Sprint(some)
		if _, written := l.ranges[name]; !written {
			first, _ := l.entry(some[0], 0)
			last, _ := l.entry(some[len(some)-1], l.perLoad-1)
			l.ranges[name] = l.writeRange(first, last, l.records(some))
		}
		all = append(all, l.ranges[name])
	}
	return l.writeTable(all)
}

func (l *lakeFiles) records(loads []int) (records []standin.Record) {
	for _, load := range loads {
		for n := range l.perLoad {
			path, key := l.entry(load, n)
			identity := sha256.Sum256([]byte(key))
			records = append(records, standin.NewRecord(path, string(identity[:]), make(standin.Message, 0, 128).Text(1, key).Time(2, l.written.Unix()).
				Text(4, fmt.Sprintf("%x", identity[:16])).Number(6, int64(ranges.Relative)).Text(7, "application/octet-stream")))
		}
	}
	return records
}

// withATenthExpired numbers some loads, and sets every tenth apart.
func withATenthExpired(loads int) (live, expired []int) {
	for load := range loads {
		if load%10 == 5 {
			expired = append(expired, load)
		} else {
			live = append(live, load)
		}
	}
	return live, expired
}
