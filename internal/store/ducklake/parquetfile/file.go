// Package parquetfile reads a Parquet file, and writes it again without some rows or values.
//
// It works a page at a time, on the levels and the physical values. So every type, nested or not, comes through
// as it was, and the memory does not depend on the file's size. parquet-go supplies the footer's structures, the
// encodings and the codecs. Its own reader and writer would not do: they rebuild the schema, and cannot open DuckDB's encrypted files.
package parquetfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"
)

// ErrUnsupported marks a file that may be sound, and that cannot be written again faithfully.
var ErrUnsupported = errors.New("keeptil cannot rewrite it")

// ErrNoKey is the answer to opening an encrypted file without its key.
var ErrNoKey = errors.New("it is encrypted, and the catalog has no key for it")

// Unsupportedf returns an ErrUnsupported with its reason.
func Unsupportedf(reason string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrUnsupported, fmt.Sprintf(reason, args...))
}

var errDamaged = errors.New("the Parquet file is damaged")

const (
	plainMagic     = "PAR1"
	encryptedMagic = "PARE"
	// tailSize is the footer's length and the magic.
	tailSize = 8
)

var compact = &thrift.CompactProtocol{}

// footer is format.FileMetaData with our schemaElement.
type footer struct {
	Version      int32                `thrift:"1,required"`
	Schema       []schemaElement      `thrift:"2,required"`
	NumRows      int64                `thrift:"3,required"`
	RowGroups    []format.RowGroup    `thrift:"4,required"`
	KeyValues    []keyValue           `thrift:"5,optional"`
	CreatedBy    string               `thrift:"6,optional"`
	ColumnOrders []format.ColumnOrder `thrift:"7,optional"`
}

type keyValue struct {
	Key   string `thrift:"1,required"`
	Value string `thrift:"2,optional"`
}

// File is an open Parquet file.
type File struct {
	// Fields are the top-level ones.
	Fields []*Field

	source io.ReaderAt
	size   int64
	cipher *moduleCipher
	footer footer
}

// Open reads a file's footer. key is nil for a file that is not encrypted.
func Open(source io.ReaderAt, size int64, key []byte) (*File, error) {
	f := &File{source: source, size: size}
	encoded, err := f.readFooter(key)
	if err != nil {
		return nil, err
	}
	if err := decodeThrift(bytes.NewReader(encoded), int64(len(encoded)), &f.footer); err != nil {
		return nil, fmt.Errorf("%w: its footer: %w", errDamaged, err)
	}
	// An element that does not encode to the same bytes has something that the decoder passed over, such as a new logical type.
	rest := encoded
	for _, element := range f.footer.Schema {
		again, err := thrift.Marshal(compact, &element)
		if err != nil {
			return nil, err
		}
		var found bool
		_, rest, found = bytes.Cut(rest, again)
		if !found {
			return nil, Unsupportedf("column %q has a type that keeptil does not know", element.Name)
		}
	}
	f.Fields, err = parseSchema(f.footer.Schema)
	if err != nil {
		return nil, err
	}
	return f, f.checkRowGroups()
}

func (f *File) readFooter(key []byte) ([]byte, error) {
	tail := make([]byte, tailSize)
	if _, err := f.source.ReadAt(tail, max(f.size-tailSize, 0)); err != nil {
		return nil, fmt.Errorf("read its footer: %w", err)
	}
	length, magic := int64(binary.LittleEndian.Uint32(tail)), string(tail[4:])
	if magic != plainMagic && magic != encryptedMagic || length > f.size-tailSize {
		return nil, fmt.Errorf("%w: it has no footer", errDamaged)
	}
	encoded := make([]byte, length)
	if _, err := f.source.ReadAt(encoded, f.size-tailSize-length); err != nil {
		return nil, fmt.Errorf("read its footer: %w", err)
	}
	if magic == plainMagic {
		return encoded, nil
	}
	if key == nil {
		return nil, ErrNoKey
	}
	var err error
	f.cipher, err = newModuleCipher(key)
	if err != nil {
		return nil, err
	}
	return f.cipher.openFooter(encoded)
}

func (f *File) checkRowGroups() error {
	columns := len(leavesOf(f.Fields))
	var rows int64
	for _, group := range f.footer.RowGroups {
		rows += group.NumRows
		if len(group.Columns) != columns || group.NumRows < 0 {
			return fmt.Errorf("%w: a row group does not match the schema", errDamaged)
		}
		for _, chunk := range group.Columns {
			switch {
			case chunk.FilePath != "":
				return Unsupportedf("it keeps a column in another file")
			case chunk.CryptoMetadata.Value != nil:
				return Unsupportedf("its columns are not encrypted in DuckDB's way")
			case chunk.MetaData.Codec == format.LZO || chunk.MetaData.Codec == format.Lz4:
				return Unsupportedf("it is compressed with %s", chunk.MetaData.Codec)
			}
		}
	}
	if rows != f.footer.NumRows {
		return fmt.Errorf("%w: its row groups have %d rows, and not %d", errDamaged, rows, f.footer.NumRows)
	}
	return nil
}

// rowsInGroup is DuckDB's size of a row group.
const rowsInGroup = 122_880

// Blank is a file of some rows and no columns. To write a new file, rewrite it with columns added.
func Blank(rows int64) *File {
	f := &File{footer: footer{Version: 1, NumRows: rows, Schema: []schemaElement{{Name: "schema"}}}}
	for ; rows > 0; rows -= rowsInGroup {
		f.footer.RowGroups = append(f.footer.RowGroups, format.RowGroup{NumRows: min(rows, rowsInGroup)})
	}
	return f
}

// Rows counts the file's rows.
func (f *File) Rows() int64 { return f.footer.NumRows }

// Field returns the top-level field that has an id, or nil.
func (f *File) Field(id int32) *Field {
	for _, field := range f.Fields {
		if own, has := field.ID(); has && own == id {
			return field
		}
	}
	return nil
}

// LargestChunk is the size of the largest column chunk once it is decompressed. No page is larger.
func (f *File) LargestChunk() (size int64) {
	for _, group := range f.footer.RowGroups {
		for _, chunk := range group.Columns {
			size = max(size, chunk.MetaData.TotalUncompressedSize)
		}
	}
	return size
}
