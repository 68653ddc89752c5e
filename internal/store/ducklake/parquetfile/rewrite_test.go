package parquetfile_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/compress"

	"github.com/keeptil/keeptil/internal/store/ducklake/parquetfile"
)

type point struct {
	X    int32    `parquet:"x,id(7)"`
	Tags []string `parquet:"tags,list,id(8)"`
}

type record struct {
	ID     int64    `parquet:"id,delta,id(1)"`
	Name   string   `parquet:"name,dict,id(2)"`
	Note   *string  `parquet:"note,optional,id(3)"`
	Score  float64  `parquet:"score,split,id(4)"`
	Flag   bool     `parquet:"flag,id(5)"`
	Points []point  `parquet:"points,list,id(6)"`
	Key    [16]byte `parquet:"key,uuid,id(9)"`
	Big    uint64   `parquet:"big,id(10)"`
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, what string, want, got T) {
	t.Helper()
	diff := cmp.Diff(want, got, cmpopts.EquateEmpty())
	if diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func records(count int) (all []record) {
	for i := range count {
		r := record{ID: int64(i) - 5, Name: fmt.Sprintf("name-%d-", i), Score: float64(i) / 4, Flag: i%3 == 0, Key: [16]byte{byte(i)}, Big: uint64(i) << 56}
		if i%2 == 0 {
			r.Note = new(fmt.Sprint("note ", i))
		}
		for j := range i % 4 {
			r.Points = append(r.Points, point{X: int32(j), Tags: slices.Repeat([]string{r.Name}, (i+j)%3)})
		}
		all = append(all, r)
	}
	return all
}

// encode and the tests' reads are parquet-go's own.
func encode(t *testing.T, rows []record, options ...parquet.WriterOption) []byte {
	var content bytes.Buffer
	must(t, parquet.Write(&content, rows, options...))
	return content.Bytes()
}

func open(content, key []byte) (*parquetfile.File, error) {
	return parquetfile.Open(bytes.NewReader(content), int64(len(content)), key)
}

func rewrite(t *testing.T, content, oldKey, newKey []byte, edit parquetfile.Edit) ([]byte, *parquetfile.Written) {
	t.Helper()
	old, err := open(content, oldKey)
	must(t, err)
	var result bytes.Buffer
	written, err := old.Rewrite(t.Context(), &result, newKey, edit)
	must(t, err)
	again, err := open(result.Bytes(), newKey)
	must(t, err)
	must(t, written.Verify(again))
	return result.Bytes(), written
}

func decode[T any](t *testing.T, content []byte) []T {
	t.Helper()
	rows, err := parquet.Read[T](bytes.NewReader(content), int64(len(content)))
	must(t, err)
	return rows
}

func TestARewriteHasExactlyTheRowsThatStay(t *testing.T) {
	codecs := []compress.Codec{&parquet.Uncompressed, &parquet.Snappy, &parquet.Zstd, &parquet.Gzip, &parquet.Lz4Raw}
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		all := records(1 + random.IntN(250))
		content := encode(t, all, parquet.Compression(codecs[seed%5]), parquet.DataPageVersion(1+int(seed%2)),
			parquet.PageBufferSize(100<<random.IntN(8)), parquet.MaxRowsPerRowGroup(10<<random.IntN(6)))
		removed, share := roaring64.New(), random.Float64()
		var want []record
		var positions []struct{ Position int64 }
		for i, r := range all {
			if i > 0 && (random.Float64() < share || i/20 == 1) {
				removed.AddInt(i)
			} else {
				want, positions = append(want, r), append(positions, struct{ Position int64 }{int64(i)})
			}
		}
		added := parquetfile.Numbers("Position", 99, func(position int64) int64 { return position })
		result, written := rewrite(t, content, nil, nil, parquetfile.Edit{Remove: removed, Add: []parquetfile.Column{added}, Lanes: int(seed % 3 * 2)})
		equal(t, "the rows", want, decode[record](t, result))
		equal(t, "their old positions", positions, decode[struct{ Position int64 }](t, result))
		last := want[len(want)-1]
		equal(t, "the bounds", []string{"-5", fmt.Sprint(last.ID), "0", fmt.Sprint(last.Big)},
			[]string{written.Statistics[1].Min, written.Statistics[1].Max, written.Statistics[10].Min, written.Statistics[10].Max})
		for _, i := range removed.ToArray() {
			if bytes.Contains(result, []byte(all[i].Name)) {
				t.Fatalf("seed %d: the file still has %s", seed, all[i].Name)
			}
		}
	}
}

func TestClearedFieldsBecomeNull(t *testing.T) {
	all := records(40)
	result, written := rewrite(t, encode(t, all, parquet.PageBufferSize(100)), nil, nil, parquetfile.Edit{Remove: roaring64.BitmapOf(3), Clear: map[int32]bool{2: true, 8: true}})
	want := slices.Delete(all, 3, 4)
	for i := range want {
		want[i].Name = ""
		for j := range want[i].Points {
			want[i].Points[j].Tags = nil
		}
	}
	equal(t, "the rows", want, decode[record](t, result))
	equal(t, "the nulls in a column that was required", 39, written.Statistics[2].Nulls)
	equal(t, "whether a name is left", false, bytes.Contains(result, []byte("name-")))
}

func TestEncryption(t *testing.T) {
	key, all := bytes.Repeat([]byte{1}, 16), records(30)
	encrypted, _ := rewrite(t, encode(t, all), nil, key, parquetfile.Edit{})
	equal(t, "whether a name shows", false, bytes.Contains(encrypted, []byte("name")))
	if _, err := open(encrypted, nil); !errors.Is(err, parquetfile.ErrNoKey) {
		t.Errorf("without the key: %v", err)
	}
	if _, err := open(encrypted, bytes.Repeat([]byte{2}, 16)); err == nil {
		t.Error("a wrong key opens it")
	}
	plain, _ := rewrite(t, encrypted, key, nil, parquetfile.Edit{})
	equal(t, "the rows", all, decode[record](t, plain))
}

func TestVerifyFindsAChangedValue(t *testing.T) {
	result, written := rewrite(t, encode(t, records(30)), nil, nil, parquetfile.Edit{})
	for _, value := range []string{"name-17-", "\x11" + string(make([]byte, 15))} {
		changed := bytes.Clone(result)
		changed[bytes.Index(changed, []byte(value))]++
		file, err := open(changed, nil)
		must(t, err)
		if written.Verify(file) == nil {
			t.Errorf("a change to %q passes", value)
		}
	}
}

func TestAFileThatIsCutShortIsRefused(t *testing.T) {
	content := encode(t, records(30))
	for _, damaged := range [][]byte{nil, content[:3], content[:len(content)-1], content[len(content)/2:], slices.Concat(content[:4], content[20:])} {
		file, err := open(damaged, nil)
		if err == nil {
			_, err = file.Rewrite(t.Context(), &bytes.Buffer{}, nil, parquetfile.Edit{})
		}
		if err == nil {
			t.Errorf("%d of %d bytes pass for the file", len(damaged), len(content))
		}
	}
}

func TestNestedValuesAsJSON(t *testing.T) {
	file, err := open(encode(t, records(4), parquet.MaxRowsPerRowGroup(3)), nil)
	must(t, err)
	reader := file.JSON(file.Field(6), func(member *parquetfile.Field) (string, bool) { return member.Name(), true })
	for _, want := range []string{
		`[]`, `[{"x":0,"tags":["name-1-"]}]`, `[{"x":0,"tags":["name-2-","name-2-"]},{"x":1,"tags":[]}]`,
		`[{"x":0,"tags":[]},{"x":1,"tags":["name-3-"]},{"x":2,"tags":["name-3-","name-3-"]}]`,
	} {
		got, err := reader.AppendNext(nil)
		must(t, err)
		equal(t, "the row", want, string(got))
	}
	if _, err := reader.AppendNext(nil); err == nil {
		t.Error("there is a row after the last")
	}
}

func TestALevelBeyondTheSchemasIsDamage(t *testing.T) {
	type inner struct {
		N *int64 `parquet:"n,optional"`
	}
	type outer struct {
		Inner *inner `parquet:"inner,optional,id(1)"`
	}
	var content bytes.Buffer
	must(t, parquet.Write(&content, slices.Repeat([]outer{{&inner{new(int64(7))}}}, 16), parquet.DataPageVersion(1)))
	// The levels are two bytes: a run of 16, of the level 2.
	file, err := open(bytes.Replace(content.Bytes(), []byte{2, 0, 0, 0, 16 << 1, 2}, []byte{2, 0, 0, 0, 16 << 1, 3}, 1), nil)
	must(t, err)
	_, err = file.JSON(file.Field(1), func(member *parquetfile.Field) (string, bool) { return member.Name(), true }).AppendNext(nil)
	equal(t, "the error", `column "n": the Parquet file is damaged`, fmt.Sprint(err))
}

func TestADamagedLengthTakesNoMemory(t *testing.T) {
	content := encode(t, records(3), parquet.Compression(&parquet.Snappy))
	var before, after runtime.MemStats
	for at := range len(content) - 4 {
		damaged := bytes.Clone(content)
		copy(damaged[at:], "\xfe\xff\xff\x7f") // as a varint, it is 268 million
		runtime.ReadMemStats(&before)
		if file, err := open(damaged, nil); err == nil {
			_, _ = file.Rewrite(t.Context(), io.Discard, nil, parquetfile.Edit{}) // some damage cannot be told from other values
		}
		runtime.ReadMemStats(&after)
		if after.TotalAlloc-before.TotalAlloc > 100<<20 {
			t.Fatalf("damage at byte %d takes %d MiB", at, (after.TotalAlloc-before.TotalAlloc)>>20)
		}
	}
}
