package parquetfile

import (
	"errors"
	"fmt"
	"hash/maphash"
	"slices"

	"github.com/parquet-go/bitpack/unsafecast"
)

// digest sums up the levels and the values of one leaf, however they are cut into pages.
// A rewrite feeds it from the old file's pages, and Verify from the new file's.
type digest struct {
	repetitions, definitions, values maphash.Hash
	// ofEntries has the hash of each entry of the current dictionary, which stands for the value.
	ofEntries, buffer []uint64
}

func newDigest(seed maphash.Seed) *digest {
	d := &digest{}
	d.repetitions.SetSeed(seed)
	d.definitions.SetSeed(seed)
	d.values.SetSeed(seed)
	return d
}

func (d *digest) useDictionary(dictionary *values) {
	d.ofEntries = d.ofEntries[:0]
	for i := range dictionary.len() {
		d.ofEntries = append(d.ofEntries, maphash.Bytes(d.values.Seed(), dictionary.at(i)))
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
	if f.Rows() != w.Rows || f.size != w.Size || len(f.footer.RowGroups) != len(w.checksums) || !slices.Equal(idsOf(f.footer.Schema), w.ids) {
		return errors.New("its footer is not as it was written")
	}
	reader := f.newChunkReader()
	for group, checksums := range w.checksums {
		for i, leaf := range leaves {
			sum, rows, err := reader.digestChunk(group, leaf, w.seed)
			if err != nil {
				return err
			}
			if sum != checksums[i] || rows != f.footer.RowGroups[group].NumRows {
				return fmt.Errorf("column %q does not have the old file's values", leaf.Name())
			}
		}
	}
	return nil
}

func idsOf(schema []schemaElement) (ids []int32) {
	for _, element := range schema {
		ids = append(ids, element.FieldID.V)
	}
	return ids
}

func (r *chunkReader) digestChunk(group int, leaf *Field, seed maphash.Seed) (_ checksum, rows int64, err error) {
	if err := r.start(group, leaf); err != nil {
		return checksum{}, 0, err
	}
	d := newDigest(seed)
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
