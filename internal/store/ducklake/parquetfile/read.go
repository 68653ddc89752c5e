package parquetfile

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"math/bits"
	"slices"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/encoding/rle"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"
	"github.com/pierrec/lz4/v4"
)

// page is a decoded data page. An entry is a value, or the mark of a null or an empty list.
type page struct {
	entries int
	// repetitions and definitions have a level for each entry, unless the leaf's highest is 0.
	repetitions, definitions []byte
	encoding                 format.Encoding
	// A page has either its own values, or indexes into its chunk's dictionary.
	values  values
	indexes []int32
}

func (p *page) usesDictionary() bool {
	return p.encoding == format.RLEDictionary || p.encoding == format.PlainDictionary //nolint:staticcheck // DuckDB and others still write it
}

// countValues counts the entries, from one up to another, that have a value.
func (p *page) countValues(leaf *Field, from, to int) int {
	if leaf.definition == 0 {
		return to - from
	}
	return bytes.Count(p.definitions[from:to], []byte{leaf.definition})
}

// chunkReader reads one column chunk after another, and reuses its buffers.
type chunkReader struct {
	file  *File
	input *bufio.Reader

	leaf  *Field
	codec format.CompressionCodec
	// left counts the entries that are yet to be read.
	left int64
	// largestPage is in bytes, once decompressed.
	largestPage int64
	// header is that of the next page, if hasHeader is set.
	header    format.PageHeader
	hasHeader bool

	dictionary   values
	page         page
	stored, body []byte
}

func (f *File) newChunkReader() chunkReader { return chunkReader{file: f, input: bufio.NewReader(nil)} }

// start goes to a chunk, and reads its dictionary if it has one.
func (r *chunkReader) start(group int, leaf *Field) error {
	chunk := &r.file.footer.RowGroups[group].Columns[leaf.column].MetaData
	offset := chunk.DataPageOffset
	if chunk.DictionaryPageOffset > 0 && chunk.DictionaryPageOffset < offset {
		offset = chunk.DictionaryPageOffset
	}
	r.input.Reset(io.NewSectionReader(r.file.source, offset, r.file.size-offset))
	r.leaf, r.codec, r.left = leaf, chunk.Codec, chunk.NumValues
	r.largestPage = max(chunk.TotalUncompressedSize, harmlessPageSize)
	r.dictionary = values{width: leaf.width()}
	r.page.values.width = leaf.width()
	r.hasHeader = false
	if r.left == 0 {
		return nil
	}
	return r.guarded(r.readDictionary)
}

// next decodes the next data page into r.page, and reports whether there was one.
func (r *chunkReader) next() (bool, error) {
	if r.left <= 0 {
		return false, nil
	}
	err := r.guarded(r.readDataPage)
	return err == nil, err
}

// guarded names the column in an error. The decoders trust their input, and so can panic on a damaged page.
func (r *chunkReader) guarded(read func() error) (err error) {
	defer func() {
		if recover() != nil {
			err = errDamaged
		}
		if err != nil {
			err = fmt.Errorf("column %q: %w", r.leaf.Name(), err)
		}
	}()
	return read()
}

func (r *chunkReader) readHeader() error {
	r.header, r.hasHeader = format.PageHeader{}, true
	if r.file.cipher == nil {
		return decodeThrift(r.input, r.largestPage, &r.header)
	}
	text, err := r.file.cipher.open(nil, r.input, r.file.size)
	if err != nil {
		return err
	}
	return thrift.Unmarshal(compact, text, &r.header)
}

// readStored reads the page whose header was read last into r.stored.
func (r *chunkReader) readStored() (err error) {
	r.hasHeader = false
	if r.file.cipher != nil {
		r.stored, err = r.file.cipher.open(r.stored, r.input, r.file.size)
		return err
	}
	size := int(r.header.CompressedPageSize)
	if size < 0 || int64(size) > r.file.size {
		return errDamaged
	}
	r.stored = slices.Grow(r.stored[:0], size)[:size]
	if _, err := io.ReadFull(r.input, r.stored); err != nil {
		return err
	}
	if r.header.CRC != 0 && uint32(r.header.CRC) != crc32.ChecksumIEEE(r.stored) {
		return errDamaged
	}
	return nil
}

// decompress may use the buffer.
func (r *chunkReader) decompress(buffer, stored []byte, size int) (body []byte, err error) {
	if int64(size) > r.largestPage {
		return nil, errDamaged
	}
	if r.codec == format.Snappy && size > 0 {
		if own, _ := binary.Uvarint(stored); own != uint64(size) {
			return nil, errDamaged
		}
	}
	buffer = slices.Grow(buffer[:0], size)[:size]
	switch {
	case size == 0:
		return buffer, nil
	case r.codec == format.Lz4Raw: // parquet-go's own takes an error for a lack of room, and grows without end
		var n int
		n, err = lz4.UncompressBlock(stored, buffer)
		body = buffer[:n]
	default:
		body, err = parquet.LookupCompressionCodec(r.codec).Decode(buffer, stored)
	}
	if err == nil && len(body) != size {
		err = errDamaged
	}
	return body, err
}

func (r *chunkReader) readDictionary() error {
	if err := r.readHeader(); err != nil || r.header.Type != format.DictionaryPage {
		return err
	}
	if err := r.readStored(); err != nil {
		return err
	}
	body, err := r.decompress(nil, r.stored, int(r.header.UncompressedPageSize))
	if err != nil {
		return err
	}
	return r.dictionary.decode(r.leaf.element.Type.V, format.Plain, body, int(r.header.DictionaryPageHeader.V.NumValues))
}

func (r *chunkReader) readDataPage() error {
	if !r.hasHeader {
		if err := r.readHeader(); err != nil {
			return err
		}
	}
	if err := r.readStored(); err != nil {
		return err
	}
	var parts pageParts
	var err error
	switch r.header.Type {
	case format.DataPage:
		parts, err = r.splitV1()
	case format.DataPageV2:
		parts, err = r.splitV2()
	default:
		err = Unsupportedf("it has a page of the type %s among its data", r.header.Type)
	}
	if err != nil {
		return err
	}
	r.left -= int64(parts.entries)
	if parts.entries < 0 || r.left < 0 {
		return errDamaged
	}
	return r.decode(parts)
}

// pageParts are a data page's, still encoded.
type pageParts struct {
	entries                          int
	encoding                         format.Encoding
	repetitions, definitions, values []byte
}

func (r *chunkReader) splitV1() (parts pageParts, err error) {
	header := r.header.DataPageHeader.V
	if r.leaf.repetition > 0 && header.RepetitionLevelEncoding != format.RLE || r.leaf.definition > 0 && header.DefinitionLevelEncoding != format.RLE {
		return parts, Unsupportedf("its levels are in the encoding of an old Parquet writer")
	}
	r.body, err = r.decompress(r.body, r.stored, int(r.header.UncompressedPageSize))
	if err != nil {
		return parts, err
	}
	parts = pageParts{entries: int(header.NumValues), encoding: header.Encoding, values: slices.Clip(r.body)}
	cutLevels := func(highest byte) []byte {
		if highest == 0 {
			return nil
		}
		end := lengthSize + int(binary.LittleEndian.Uint32(parts.values))
		levels := parts.values[lengthSize:end]
		parts.values = parts.values[end:]
		return levels
	}
	parts.repetitions = cutLevels(r.leaf.repetition)
	parts.definitions = cutLevels(r.leaf.definition)
	return parts, nil
}

func (r *chunkReader) splitV2() (parts pageParts, err error) {
	header := r.header.DataPageHeaderV2.V
	middle := int(header.RepetitionLevelsByteLength)
	end := middle + int(header.DefinitionLevelsByteLength)
	parts = pageParts{entries: int(header.NumValues), encoding: header.Encoding}
	parts.repetitions, parts.definitions, parts.values = r.stored[:middle], r.stored[middle:end], r.stored[end:]
	if header.IsCompressed.V || !header.IsCompressed.Valid {
		r.body, err = r.decompress(r.body, parts.values, int(r.header.UncompressedPageSize)-end)
		parts.values = r.body
	}
	return parts, err
}

func (r *chunkReader) decode(parts pageParts) (err error) {
	p := &r.page
	p.entries, p.encoding = parts.entries, parts.encoding
	p.repetitions, err = decodeLevels(p.repetitions, parts.repetitions, r.leaf.repetition, p.entries)
	if err != nil {
		return err
	}
	p.definitions, err = decodeLevels(p.definitions, parts.definitions, r.leaf.definition, p.entries)
	if err != nil {
		return err
	}
	count := p.countValues(r.leaf, 0, p.entries)
	if !p.usesDictionary() {
		return p.values.decode(r.leaf.element.Type.V, p.encoding, parts.values, count)
	}
	p.indexes = p.indexes[:0]
	if count == 0 {
		return nil
	}
	if len(parts.values) > 0 && !runsFit(parts.values[1:], int(parts.values[0]), count) {
		return errDamaged
	}
	p.indexes, err = parquet.RLEDictionary.DecodeInt32(p.indexes, parts.values)
	if err != nil {
		return err
	}
	if len(p.indexes) < count {
		return errDamaged
	}
	p.indexes = p.indexes[:count]
	size := uint32(r.dictionary.len())
	for _, index := range p.indexes {
		if uint32(index) >= size {
			return errDamaged
		}
	}
	return nil
}

func levelEncoding(highest byte) *rle.Encoding { return &rle.Encoding{BitWidth: bits.Len8(highest)} }

func decodeLevels(buffer, encoded []byte, highest byte, entries int) ([]byte, error) {
	if highest == 0 {
		return buffer[:0], nil
	}
	if !runsFit(encoded, bits.Len8(highest), entries) {
		return nil, errDamaged
	}
	levels, err := levelEncoding(highest).DecodeLevels(buffer, encoded)
	if err != nil {
		return nil, err
	}
	if len(levels) < entries {
		return nil, errDamaged
	}
	// Counting each level is far faster than looking at each entry.
	valid := 0
	for level := int(highest); level >= 0 && valid < entries; level-- {
		valid += bytes.Count(levels[:entries], []byte{byte(level)})
	}
	if valid < entries {
		return nil, errDamaged
	}
	return levels[:entries], nil
}
