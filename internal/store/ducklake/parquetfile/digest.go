package parquetfile

import (
	"errors"
	"fmt"
	"slices"

	"github.com/parquet-go/bitpack/unsafecast"
	"github.com/zeebo/xxh3"

	"github.com/keeptil/keeptil/internal/overlap"
)

// digest sums up the levels and the values of one leaf, however they are cut into pages.
// A rewrite feeds it from the old file's pages, and Verify from the new file's.
type digest struct {
	repetitions, definitions, values xxh3.Hasher
	seed                             uint64
	// ofEntries has the hash of each entry of the current dictionary, which stands for the value.
	ofEntries, buffer []uint64
}

func (d *digest) reset(seed uint64) {
	d.seed = seed
	d.repetitions.ResetSeed(seed)
	d.definitions.ResetSeed(seed)
	d.values.ResetSeed(seed)
}

func (d *digest) useDictionary(dictionary *values) {
	d.ofEntries = d.ofEntries[:0]
	for i := range dictionary.len() {
		d.ofEntries = append(d.ofEntries, xxh3.HashSeed(dictionary.at(i), d.seed))
	}
}

// add ignores what a hash's Write returns, since it never fails.
func (d *digest) add(p *page, s span, leaf *Field) {
	if leaf.repetition > 0 {
		_, _ = d.repetitions.Write(p.repetitions[s.firstEntry:s.endEntry])
	}
	if leaf.definition > 0 {
		_, _ = d.definitions.Write(p.definitions[s.firstEntry:s.endEntry])
	}
	if !p.usesDictionary() {
		_, _ = d.values.Write(p.values.run(s.firstValue, s.endValue))
		return
	}
	d.buffer = d.buffer[:0]
	for _, index := range p.indexes[s.firstValue:s.endValue] {
		d.buffer = append(d.buffer, d.ofEntries[index])
	}
	_, _ = d.values.Write(unsafecast.Slice[byte](d.buffer))
}

type checksum [3]uint64

func (d *digest) sum() checksum {
	return checksum{d.repetitions.Sum64(), d.definitions.Sum64(), d.values.Sum64()}
}

// Verify reads all of the new file, and fails unless it has exactly what was to stay of the old one.
func (w *Written) Verify(f *File) error {
	leaves := leavesOf(f.Fields)
	if f.Rows() != w.Rows || f.size != w.Size || len(f.footer.RowGroups)*len(leaves) != len(w.checksums) || !slices.Equal(idsOf(f.footer.Schema), w.ids) {
		return errors.New("its footer is not as it was written")
	}
	return overlap.Each(len(w.checksums), w.lanes, func(i int) error {
		group, leaf := i/len(leaves), leaves[i%len(leaves)]
		l := f.newLane()
		defer l.release()
		sum, rows, err := l.digestChunk(group, leaf, w.seed)
		if err == nil && (sum != w.checksums[i] || rows != f.footer.RowGroups[group].NumRows) {
			return fmt.Errorf("column %q does not have the old file's values", leaf.Name())
		}
		return err
	})
}

func idsOf(schema []schemaElement) (ids []int32) {
	for _, element := range schema {
		ids = append(ids, element.FieldID.V)
	}
	return ids
}

func (l *lane) digestChunk(group int, leaf *Field, seed uint64) (_ checksum, rows int64, err error) {
	r, d := &l.reader, &l.digest
	if err := r.start(group, leaf); err != nil {
		return checksum{}, 0, err
	}
	d.reset(seed)
	d.useDictionary(&r.dictionary)
	for {
		found, err := r.next()
		if !found {
			return d.sum(), rows, err
		}
		d.add(&r.page, wholePage(&r.page, leaf), leaf)
		rows += int64(r.page.entries)
		for _, level := range r.page.repetitions {
			if level > 0 {
				rows--
			}
		}
	}
}
