package parquetfile

import (
	"encoding/binary"
	"io"
	"slices"

	"github.com/klauspost/compress/s2"
	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"
)

// firstOffset is that of a file's first chunk.
const firstOffset = int64(len(plainMagic))

// writer writes a file's pages and its footer.
type writer struct {
	// output is in memory, or is a bufio.Writer.
	output io.Writer
	offset int64
	cipher *moduleCipher
	// leaf and chunk are the column chunk that is being written.
	leaf  *Field
	chunk format.ColumnMetaData

	body, levels, compressed, sealed []byte
}

// write leaves its error for the output's Flush to report.
func (w *writer) write(content []byte) {
	n, _ := w.output.Write(content)
	w.offset += int64(n)
}

func (w *writer) writeModule(content []byte) {
	if w.cipher != nil {
		w.sealed = w.cipher.seal(w.sealed[:0], content)
		content = w.sealed
	}
	w.write(content)
}

func (w *writer) writeMagic() {
	if w.cipher != nil {
		w.write([]byte(encryptedMagic))
	} else {
		w.write([]byte(plainMagic))
	}
}

func (w *writer) startChunk(leaf *Field, codec format.CompressionCodec) {
	w.leaf = leaf
	w.chunk = format.ColumnMetaData{Type: leaf.element.Type.V, PathInSchema: leaf.path, Codec: codec}
}

func (w *writer) compress(body []byte) (err error) {
	buffer := w.compressed[:cap(w.compressed)]
	if w.chunk.Codec == format.Snappy { // parquet-go's own searches harder than DuckDB's, at twice the cost
		w.compressed = s2.EncodeSnappy(buffer, body)
		return nil
	}
	w.compressed, err = parquet.LookupCompressionCodec(w.chunk.Codec).Encode(buffer, body)
	return err
}

func (w *writer) writePage(header format.PageHeader, encoding format.Encoding, body []byte) error {
	if err := w.compress(body); err != nil {
		return err
	}
	header.UncompressedPageSize, header.CompressedPageSize = int32(len(body)), int32(len(w.compressed))
	encoded, err := thrift.Marshal(compact, &header)
	if err != nil {
		return err
	}
	start := w.offset
	w.writeModule(encoded)
	w.writeModule(w.compressed)
	w.chunk.TotalCompressedSize += w.offset - start
	w.chunk.TotalUncompressedSize += int64(len(encoded) + len(body))
	if !slices.Contains(w.chunk.Encoding, encoding) {
		w.chunk.Encoding = append(w.chunk.Encoding, encoding)
	}
	return nil
}

func (w *writer) writeDictionary(dictionary *values) (err error) {
	w.body, _, err = dictionary.encode(w.body[:0], w.chunk.Type, format.Plain)
	if err != nil {
		return err
	}
	w.chunk.DictionaryPageOffset = w.offset
	header := format.DictionaryPageHeader{NumValues: int32(dictionary.len()), Encoding: format.Plain}
	return w.writePage(format.PageHeader{Type: format.DictionaryPage, DictionaryPageHeader: thrift.New(header)}, format.Plain, w.body)
}

// writeData writes a page of the first version, which every reader takes.
func (w *writer) writeData(p *page) (err error) {
	w.body = w.body[:0]
	if err := w.addLevels(p.repetitions, w.leaf.repetition); err != nil {
		return err
	}
	if err := w.addLevels(p.definitions, w.leaf.definition); err != nil {
		return err
	}
	encoding, count := p.encoding, p.countValues(w.leaf, 0, p.entries)
	switch {
	case count == 0:
		encoding = format.Plain
	case p.usesDictionary():
		w.levels, err = parquet.RLEDictionary.EncodeInt32(w.levels, p.indexes)
		w.body = append(w.body, w.levels...)
	default:
		w.body, encoding, err = p.values.encode(w.body, w.chunk.Type, encoding)
	}
	if err != nil {
		return err
	}
	if w.chunk.DataPageOffset == 0 {
		w.chunk.DataPageOffset = w.offset
	}
	nulls := int64(p.entries - count)
	w.chunk.NumValues += int64(p.entries)
	w.chunk.Statistics.NullCount += nulls
	header := format.DataPageHeader{
		NumValues: int32(p.entries), Encoding: encoding, DefinitionLevelEncoding: format.RLE, RepetitionLevelEncoding: format.RLE,
		Statistics: format.Statistics{NullCount: nulls},
	}
	return w.writePage(format.PageHeader{Type: format.DataPage, DataPageHeader: thrift.New(header)}, encoding, w.body)
}

func (w *writer) addLevels(levels []byte, highest byte) (err error) {
	if highest == 0 {
		return nil
	}
	w.levels, err = levelEncoding(highest).EncodeLevels(w.levels, levels)
	w.body = append(binary.LittleEndian.AppendUint32(w.body, uint32(len(w.levels))), w.levels...)
	return err
}

// finish returns the footer's size, as DuckLake records it.
func (w *writer) finish(f *footer) (size int64, err error) {
	start := w.offset
	if w.cipher != nil {
		prefix, err := cryptoMetadata()
		if err != nil {
			return 0, err
		}
		w.write(prefix)
	}
	encoded, err := thrift.Marshal(compact, f)
	if err != nil {
		return 0, err
	}
	w.writeModule(encoded)
	size = w.offset - start
	w.write(binary.LittleEndian.AppendUint32(nil, uint32(size)))
	w.writeMagic()
	return size, nil
}
