package spill

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func sum(a, b Value) Value { return Value{a[0] + b[0], min(a[1], b[1])} }

// fill adds the keys to a set and to a plain map.
func fill(t *testing.T, s *Set, want map[string]Value, keys [][]byte) {
	t.Helper()
	for i, key := range keys {
		value := Value{int64(i) << 30, -int64(i)}
		if err := s.Add(key, value); err != nil {
			t.Fatal(err)
		}
		if before, seen := want[string(key)]; seen {
			value = sum(before, value)
		}
		want[string(key)] = value
	}
}

func requireSame(t *testing.T, s *Set, want map[string]Value) {
	t.Helper()
	keys, n := slices.Sorted(maps.Keys(want)), 0
	for record, err := range s.All() {
		if err != nil || n == len(keys) || string(record.Key) != keys[n] || record.Value != want[keys[n]] {
			t.Fatalf("record %d is %q %v (%v)", n, record.Key, record.Value, err)
		}
		n++
	}
	if n != len(keys) {
		t.Fatalf("%d records, not %d", n, len(keys))
	}
	for _, start := range []int{0, n / 3, n - n/10} {
		cursor := s.Cursor()
		for _, key := range keys[start:] {
			for _, key := range []string{key, key + "\x00"} {
				wanted, there := want[key]
				if got, found, err := cursor.Get([]byte(key)); err != nil || found != there || got != wanted {
					t.Fatalf("%q is %v, %v, %v; not %v, %v", key, got, found, err, wanted, there)
				}
			}
		}
	}
}

func randomKeys(seed uint64, n int) (keys [][]byte) {
	random := rand.New(rand.NewPCG(seed, 0))
	for range n {
		keys = append(keys, fmt.Appendf(nil, "data/%d/%d", random.IntN(20), random.IntN(n/20)))
	}
	return keys
}

func TestSetEqualsAMapWhateverItsMemory(t *testing.T) {
	// Many short runs, runs of several blocks, and none.
	for memory, spills := range map[int]bool{20 << 10: true, 200 << 10: true, DefaultMemory: false} {
		s, want := &Set{Combine: sum, Memory: memory}, map[string]Value{}
		requireSame(t, s, want)
		for seed := range uint64(2) { // it can be added to after it was read
			fill(t, s, want, randomKeys(seed, 8000))
			requireSame(t, s, want)
		}
		held := len(s.keys) + recordSize*len(s.records)
		if held > memory || len(s.runs) > 1 != spills {
			t.Errorf("with %d bytes it holds %d, and wrote %d runs", memory, held, len(s.runs))
		}
		if err := s.Close(); err != nil {
			t.Error(err)
		}
	}
}

func TestKeysThatDifferOnlyInTrailingZerosOrFarInAreSorted(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	var keys [][]byte
	for range 20_000 {
		var key []byte
		for range random.IntN(8) {
			key = append(key, []string{"\x00", "\x00\x00\x00", "\xff", "a long folder/"}[random.IntN(4)]...)
		}
		keys = append(keys, key)
	}
	s, want := &Set{Combine: sum}, map[string]Value{}
	fill(t, s, want, keys)
	requireSame(t, s, want)
}

func TestFileHasNoName(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	s := &Set{Combine: sum, Memory: 1}
	defer s.Close()
	fill(t, s, map[string]Value{}, randomKeys(0, 20))
	if left, err := os.ReadDir(dir); err != nil || len(left) > 0 || s.file == nil {
		t.Errorf("a crash would leave %v (%v)", left, err)
	}
}

func TestNoFolderToSortIn(t *testing.T) {
	t.Setenv("TMPDIR", filepath.Join(t.TempDir(), "absent"))
	if err := (&Set{Memory: 1}).Add([]byte("a"), Value{}); err == nil || !strings.Contains(err.Error(), "TMPDIR") {
		t.Errorf("the error is %v", err)
	}
}

// A key that is wrongly absent from the set of live files is a file that gets deleted.
func TestLostKeysAreNeverTakenForAbsent(t *testing.T) {
	for name, damage := range map[string]func(*Set) error{
		"the file is cut between two runs": func(s *Set) error { return s.file.Truncate(s.runs[0].end) },
		"the file is cut in a record":      func(s *Set) error { return s.file.Truncate(s.runs[0].end + 2) },
		"a write failed": func(s *Set) error {
			file := s.file
			s.file, _ = os.Open(os.DevNull)
			defer s.file.Close()
			if s.Add([]byte("c"), Value{}) == nil {
				t.Error("the write did not fail")
			}
			s.file = file
			return nil
		},
	} {
		s := &Set{Combine: sum, Memory: 1}
		fill(t, s, map[string]Value{}, [][]byte{[]byte("a"), []byte("b")})
		if err := damage(s); err != nil {
			t.Fatal(err)
		}
		if _, _, err := s.Cursor().Get([]byte("b")); err == nil {
			t.Errorf("%s, and the set gives no error", name)
		}
		_ = s.Close()
	}
}

func FuzzSet(f *testing.F) {
	f.Add([]byte("b a  ab a\x00 \xff a"), uint8(50))
	f.Add([]byte("data/a/1 data/a/10 data/a data/a/1"), uint8(0))
	f.Fuzz(func(t *testing.T, keys []byte, memory uint8) {
		s, want := &Set{Combine: sum, Memory: int(memory) + 1}, map[string]Value{}
		defer s.Close()
		fill(t, s, want, bytes.Split(keys, []byte(" ")))
		requireSame(t, s, want)
	})
}
