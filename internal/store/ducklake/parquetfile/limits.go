package parquetfile

import (
	"encoding/binary"
	"io"

	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"
)

// The decoders allocate whatever a length in the file asks for. One damaged byte could ask for all the memory,
// which would end the whole run and not only fail that file. So lengths are checked first.

// decodeThrift reads a structure that takes up at most so many bytes.
func decodeThrift[T any](from io.Reader, limit int64, into *T) error {
	return thrift.NewDecoder(limitedThrift{compact.NewReader(from), limit}).Decode(into)
}

// thriftReader can be embedded, which thrift.Reader cannot: it has a method of that name.
type thriftReader = thrift.Reader

type limitedThrift struct {
	thriftReader
	limit int64
}

func (r limitedThrift) ReadList() (thrift.List, error) {
	list, err := r.thriftReader.ReadList()
	if int64(list.Size) > r.limit {
		return thrift.List{}, errDamaged
	}
	return list, err
}

func (r limitedThrift) ReadBytes() ([]byte, error) {
	length, err := r.ReadLength()
	if err != nil {
		return nil, err
	}
	if int64(length) > r.limit {
		return nil, errDamaged
	}
	content := make([]byte, length)
	_, err = io.ReadFull(r.Reader(), content)
	return content, err
}

func (r limitedThrift) ReadString() (string, error) {
	content, err := r.ReadBytes()
	return string(content), err
}

// harmlessPageSize need not agree with its chunk's size, which some writers get wrong.
const harmlessPageSize = 16 << 20

// padding is more than a writer adds to a page's last run or block.
const padding = 1 << 16

// runsFit reports whether runs in the RLE encoding have no more than about so many values. width is in bits.
func runsFit(encoded []byte, width, count int) bool {
	left := uint64(count + padding)
	for len(encoded) > 0 {
		header, headerSize := binary.Uvarint(encoded)
		if headerSize <= 0 || header>>1 > left {
			return false
		}
		values, size := header>>1, (width+7)/8
		if header&1 == 1 || values == 0 { // it counts bit-packed groups of eight, or is empty
			values, size = 8*values, int(values)*width
		}
		if values > left {
			return false
		}
		left -= values
		encoded = encoded[min(headerSize+size, len(encoded)):]
	}
	return true
}

// valuesFit is runsFit for a page's values in any encoding.
func valuesFit(encoding format.Encoding, encoded []byte, count int) bool {
	switch encoding {
	case format.RLE: // they are booleans
		return runsFit(encoded[lengthSize:], 1, count)
	case format.DeltaBinaryPacked, format.DeltaLengthByteArray, format.DeltaByteArray:
		var number uint64
		for range 3 { // the header's third number is the count
			var size int
			number, size = binary.Uvarint(encoded)
			encoded = encoded[max(size, 0):]
		}
		return number <= uint64(count+padding)
	}
	return true
}
