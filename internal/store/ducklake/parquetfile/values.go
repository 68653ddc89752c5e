package parquetfile

import (
	"encoding/binary"
	"slices"

	"github.com/parquet-go/bitpack/unsafecast"
	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"
)

// values are laid out as the PLAIN encoding has them, so that a run of them is copied or hashed in one step.
type values struct {
	// width is that of the leaf.
	width int
	data  []byte
	// ends has, where the width varies, the end of each value. Four bytes with its length come before each.
	ends []uint32
}

const lengthSize = 4

func (v *values) reset() { v.data, v.ends = v.data[:0], v.ends[:0] }

func (v *values) len() int {
	if v.width > 0 {
		return len(v.data) / v.width
	}
	return len(v.ends)
}

func (v *values) start(i int) int {
	switch {
	case v.width > 0:
		return i * v.width
	case i == 0:
		return 0
	}
	return int(v.ends[i-1])
}

func (v *values) at(i int) []byte {
	if v.width > 0 {
		return v.data[i*v.width : (i+1)*v.width]
	}
	return v.data[v.start(i)+lengthSize : v.ends[i]]
}

// run has the bytes of the values from one index up to another.
func (v *values) run(from, to int) []byte { return v.data[v.start(from):v.start(to)] }

func (v *values) addRun(source *values, from, to int) {
	if v.width == 0 {
		shift := uint32(len(v.data) - source.start(from))
		for _, end := range source.ends[from:to] {
			v.ends = append(v.ends, end+shift)
		}
	}
	v.data = append(v.data, source.run(from, to)...)
}

func (v *values) add(value []byte) {
	if v.width > 0 {
		v.data = append(v.data, value...)
		return
	}
	v.data = append(binary.LittleEndian.AppendUint32(v.data, uint32(len(value))), value...)
	v.ends = append(v.ends, uint32(len(v.data)))
}

// decode reads count values. It may keep encoded.
func (v *values) decode(physical format.Type, encoding format.Encoding, encoded []byte, count int) error {
	v.data, v.ends = nil, v.ends[:0]
	if count == 0 {
		return nil
	}
	if !valuesFit(encoding, encoded, count) {
		return errDamaged
	}
	if encoding != format.Plain {
		var err error
		encoded, err = toPlain(physical, v.width, encoding, encoded)
		if err != nil {
			return err
		}
	}
	switch {
	case physical == format.Boolean && count <= 8*len(encoded):
		v.data = make([]byte, count)
		for i := range v.data {
			v.data[i] = encoded[i/8] >> (i % 8) & 1
		}
		return nil
	case physical == format.ByteArray:
		return v.findEnds(encoded, count)
	case v.width <= 0 || count*v.width > len(encoded):
		return errDamaged
	}
	v.data = encoded[:count*v.width]
	return nil
}

func (v *values) findEnds(encoded []byte, count int) error {
	if count*lengthSize > len(encoded) {
		return errDamaged
	}
	v.ends = slices.Grow(v.ends, count)
	end := 0
	for range count {
		if end+lengthSize > len(encoded) {
			return errDamaged
		}
		end += lengthSize + int(binary.LittleEndian.Uint32(encoded[end:]))
		v.ends = append(v.ends, uint32(end))
	}
	if end > len(encoded) {
		return errDamaged
	}
	v.data = encoded[:end]
	return nil
}

func toPlain(physical format.Type, width int, encoding format.Encoding, encoded []byte) ([]byte, error) {
	codec := parquet.LookupEncoding(encoding)
	switch physical {
	case format.Boolean:
		return codec.DecodeBoolean(nil, encoded)
	case format.Int32:
		return asBytes(codec.DecodeInt32(nil, encoded))
	case format.Int64:
		return asBytes(codec.DecodeInt64(nil, encoded))
	case format.Float:
		return asBytes(codec.DecodeFloat(nil, encoded))
	case format.Double:
		return asBytes(codec.DecodeDouble(nil, encoded))
	case format.FixedLenByteArray:
		return codec.DecodeFixedLenByteArray(nil, encoded, width)
	case format.ByteArray:
		data, offsets, err := codec.DecodeByteArray(nil, encoded, nil)
		plain := values{data: make([]byte, 0, len(data)+lengthSize*len(offsets))}
		for i := 1; err == nil && i < len(offsets); i++ {
			plain.add(data[offsets[i-1]:offsets[i]])
		}
		return plain.data, err
	}
	return nil, Unsupportedf("it has %s values in the encoding %s", physical, encoding)
}

func asBytes[T int32 | int64 | float32 | float64](numbers []T, err error) ([]byte, error) {
	return unsafecast.Slice[byte](numbers), err
}

// encode appends the values in the wanted encoding where that saves room, and else in PLAIN.
func (v *values) encode(to []byte, physical format.Type, wanted format.Encoding) (_ []byte, used format.Encoding, err error) {
	codec := parquet.LookupEncoding(wanted)
	var encoded []byte
	switch {
	case physical == format.Boolean:
		packed := make([]byte, (len(v.data)+7)/8)
		for i, bit := range v.data {
			packed[i/8] |= bit << (i % 8)
		}
		return append(to, packed...), format.Plain, nil
	case wanted == format.Plain || v.len() == 0:
		return append(to, v.data...), format.Plain, nil
	case physical == format.Int32:
		encoded, err = codec.EncodeInt32(nil, unsafecast.Slice[int32](v.data))
	case physical == format.Int64:
		encoded, err = codec.EncodeInt64(nil, unsafecast.Slice[int64](v.data))
	case physical == format.Float:
		encoded, err = codec.EncodeFloat(nil, unsafecast.Slice[float32](v.data))
	case physical == format.Double:
		encoded, err = codec.EncodeDouble(nil, unsafecast.Slice[float64](v.data))
	case physical == format.ByteArray:
		data, offsets := slices.Grow([]byte(nil), len(v.data)), []uint32{0}
		for i := range v.len() {
			data = append(data, v.at(i)...)
			offsets = append(offsets, uint32(len(data)))
		}
		encoded, err = codec.EncodeByteArray(nil, data, offsets)
	default:
		return append(to, v.data...), format.Plain, nil
	}
	return append(to, encoded...), wanted, err
}
