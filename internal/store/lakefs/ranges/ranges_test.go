package ranges_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/snappy"

	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/store/lakefs/ranges"
	"github.com/keeptil/keeptil/internal/store/lakefs/standin"
)

const (
	plain      = 0
	compressed = 1
)

var (
	twoEntries = standin.Block(
		standin.NewRecord("a", "identity", standin.Message{}.Text(1, "data/p/1").Time(2, 100).Number(3, 7).Number(6, 1).Text(99, "from a later release")),
		standin.NewRecord("b/ü", "identity", standin.Message{}.Text(1, "s3://other/x")),
	)
	twoLines = []string{"a\tdata/p/1\t100\t7\t1", "b/ü\ts3://other/x\t0\t0\t0"}
	anID     = strings.Repeat("ab", 32)
)

// lines gives each entry as path, address, mtime, size and type of address.
func lines(r ranges.Range, file []byte) (all []string, err error) {
	err = r.EachEntry(file, func(e ranges.Entry) error {
		all = append(all, fmt.Sprintf("%s\t%s\t%d\t%d\t%d", e.Path, e.Address, e.Mtime, e.Size, e.AddressType))
		return nil
	})
	return all, err
}

func TestEntries(t *testing.T) {
	for _, file := range [][]byte{standin.Table(twoEntries, plain), standin.Table(snappy.Encode(nil, twoEntries), compressed)} {
		for _, count := range []uint64{2, 0} { // early releases recorded none
			if got, err := lines(ranges.Range{Count: count}, file); err != nil || !slices.Equal(got, twoLines) {
				t.Errorf("the entries are %q (%v)", got, err)
			}
		}
	}
}

func TestCorruptRanges(t *testing.T) {
	one := func(data string) []byte {
		return standin.Table(standin.Block(standin.NewRecord("a", "", standin.Message(data))), plain)
	}
	for words, file := range map[string][]byte{
		"may be cut short":            []byte("<html>Access denied</html>"),
		"is not Snappy":               standin.Table(twoEntries, 7),
		"does not decompress":         standin.Table([]byte{0xff, 0xff, 0xff, 0xff, 0x07, 0}, compressed),
		"is too short":                standin.Table([]byte{9, 0, 0, 0}, plain),
		"runs past its block":         standin.Table(twoEntries[3:], plain),
		"is not protobuf":             one("\x0a\x7fshort"),
		"1 records where its metaran": one(""),
		"0 records where its metaran": standin.Table(standin.Block(), plain),
	} {
		if _, err := lines(ranges.Range{Count: 2}, file); !errors.Is(err, ranges.ErrCorrupt) || !strings.Contains(err.Error(), words) {
			t.Errorf("the error is %v, and should say %q", err, words)
		}
	}
}

// requireDamageShows changes each byte in turn, and cuts the file there. Padding and unread blocks may change unseen.
func requireDamageShows(t *testing.T, r ranges.Range, file []byte) {
	t.Helper()
	want := must(lines(r, file))
	for i := range file {
		changed := slices.Clone(file)
		changed[i] ^= 1 << (i % 8)
		if got, err := lines(r, changed); !errors.Is(err, ranges.ErrCorrupt) && !slices.Equal(got, want) {
			t.Fatalf("with byte %d changed it reads as %q (%v)", i, got, err)
		}
		if _, err := lines(r, file[:i]); !errors.Is(err, ranges.ErrCorrupt) {
			t.Fatalf("cut at byte %d it gives %v", i, err)
		}
	}
}

func TestDamageShows(t *testing.T) {
	requireDamageShows(t, ranges.Range{Count: 2}, standin.Table(twoEntries, plain))
}

func TestMetaRangeNamesOnlyRanges(t *testing.T) {
	first := standin.NewRecord("m", anID, standin.Message{}.Number(4, 12))
	if got, err := ranges.ReadMetaRange(standin.Table(standin.Block(first), plain)); err != nil || !slices.Equal(got, []ranges.Range{{ID: anID, Count: 12}}) {
		t.Errorf("the ranges are %v (%v)", got, err)
	}
	for _, id := range []string{"", "../" + anID} {
		file := standin.Table(standin.Block(first, standin.NewRecord("z", id, nil)), plain)
		if _, err := ranges.ReadMetaRange(file); !errors.Is(err, ranges.ErrCorrupt) {
			t.Errorf("a range named %q gives %v", id, err)
		}
	}
}

func readEveryWay(t *testing.T, file []byte) {
	_, asMetaRange := ranges.ReadMetaRange(file)
	_, asEntries := lines(ranges.Range{}, file)
	skimmer := ranges.Skimmer[bool]{Join: func(a, b bool) bool { return a || b }}
	skimmed := skimmer.EachEntry(ranges.Range{}, ranges.Hash(file), true, func(ranges.Entry) error { return nil })
	for _, err := range []error{asMetaRange, asEntries, skimmed, ranges.Range{}.EachCommit(file, func(api.Commit) {})} {
		if err != nil && !errors.Is(err, ranges.ErrCorrupt) {
			t.Errorf("the error is %v", err)
		}
	}
}

// FuzzRead also puts its input behind sound checksums, which random bytes would never get past.
func FuzzRead(f *testing.F) {
	f.Add(standin.Table(twoEntries, plain))
	f.Add(twoEntries)
	f.Add(snappy.Encode(nil, twoEntries))
	f.Add(standin.Block(standin.NewRecord("m", anID, standin.Message{}.Number(4, 12))))
	f.Add([]byte(standin.Message{}.Time(4, 1).Text(6, string(standin.Message{}.Text(1, "k").Text(2, "v"))).Text(7, anID)))
	f.Fuzz(func(t *testing.T, input []byte) {
		readEveryWay(t, input)
		readEveryWay(t, standin.Table(input, plain))
		readEveryWay(t, standin.Table(input, compressed))
		readEveryWay(t, standin.Table(standin.Block(standin.NewRecord("a", anID, input)), plain))
	})
}
