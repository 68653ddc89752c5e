package parquetfile_test

import (
	"bytes"
	"testing"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"github.com/parquet-go/parquet-go"

	"github.com/keeptil/keeptil/internal/store/ducklake/parquetfile"
)

// A damaged file gives an error and no panic, wherever it is read.
func FuzzFile(f *testing.F) {
	for _, options := range [][]parquet.WriterOption{
		{parquet.DataPageVersion(1)},
		{parquet.DataPageVersion(2), parquet.Compression(&parquet.Snappy), parquet.MaxRowsPerRowGroup(3)},
	} {
		var content bytes.Buffer
		if err := parquet.Write(&content, records(5), options...); err != nil {
			f.Fatal(err)
		}
		f.Add(content.Bytes())
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		file, err := open(content, nil)
		if err != nil {
			return
		}
		for _, field := range file.Fields {
			readAll(file, field)
		}
		var result bytes.Buffer
		written, err := file.Rewrite(t.Context(), &result, nil, parquetfile.Edit{Remove: roaring64.BitmapOf(1), Clear: map[int32]bool{8: true}})
		if err != nil {
			return
		}
		again, err := open(result.Bytes(), nil)
		if err == nil && written.Verify(again) == nil {
			equal(t, "the rows of the new file", file.Rows()-1, again.Rows())
		}
	})
}

// readAll reads a field as a rule and an archive do, up to the first error.
func readAll(file *parquetfile.File, field *parquetfile.Field) {
	const mostRows = 100
	reader := file.JSON(field, func(member *parquetfile.Field) (string, bool) { return member.Name(), true })
	for range min(file.Rows(), mostRows) {
		if _, err := reader.AppendNext(nil); err != nil {
			break
		}
	}
	if !field.IsScalar() {
		return
	}
	cursor := file.Cursor(field)
	for row := 0; row < mostRows && cursor.Next(); row++ {
		cursor.Int64()
		if !cursor.IsNull() {
			field.Text(cursor.Raw())
			field.Time(cursor.Raw())
		}
	}
}
