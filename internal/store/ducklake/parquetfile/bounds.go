package parquetfile

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"math"
	"slices"

	"github.com/parquet-go/bitpack/unsafecast"
	"github.com/parquet-go/parquet-go/format"
)

// Statistics are those of one leaf in a whole file.
type Statistics struct {
	Bytes, Values, Nulls int64
	// Min and Max are spelt as DuckLake spells them. They count only if HasBounds is set.
	Min, Max          string
	HasBounds, HasNaN bool
}

// bounds are the least and the greatest value. They are nil until there is one.
type bounds struct {
	least, greatest []byte
	hasNaN          bool
}

// widen takes in more values.
func (b *bounds) widen(leaf *Field, v *values) {
	if v.len() == 0 || !leaf.spelling.isOrdered() {
		return
	}
	var least, greatest int
	physical, isUnsigned := leaf.element.Type.V, leaf.spelling.kind == unsigned
	switch {
	case physical == format.Int32 && isUnsigned:
		least, greatest = extremes[uint32](v, b)
	case physical == format.Int32:
		least, greatest = extremes[int32](v, b)
	case physical == format.Int64 && isUnsigned:
		least, greatest = extremes[uint64](v, b)
	case physical == format.Int64:
		least, greatest = extremes[int64](v, b)
	case physical == format.Float:
		least, greatest = extremes[float32](v, b)
	case physical == format.Double:
		least, greatest = extremes[float64](v, b)
	default:
		compare := leaf.order()
		low, high := v.at(0), v.at(0)
		for i := range v.len() {
			value := v.at(i)
			if compare(value, low) < 0 {
				low, least = value, i
			} else if compare(value, high) > 0 {
				high, greatest = value, i
			}
		}
	}
	b.include(leaf, v.at(least), v.at(greatest))
}

// extremes returns the indexes of the least and the greatest number, and notes a NaN.
func extremes[T int32 | uint32 | int64 | uint64 | float32 | float64](v *values, b *bounds) (least, greatest int) {
	numbers := unsafecast.Slice[T](v.data)
	low, high := numbers[0], numbers[0]
	for i, number := range numbers {
		switch {
		case number < low:
			low, least = number, i
		case number > high:
			high, greatest = number, i
		case math.IsNaN(float64(number)):
			b.hasNaN = true
		}
	}
	return least, greatest
}

func (b *bounds) include(leaf *Field, least, greatest []byte) {
	compare := leaf.order()
	if b.least == nil || compare(least, b.least) < 0 {
		b.least = append([]byte{}, least...)
	}
	if b.greatest == nil || compare(greatest, b.greatest) > 0 {
		b.greatest = append([]byte{}, greatest...)
	}
}

// order compares two values of an ordered leaf.
func (f *Field) order() func(a, b []byte) int {
	physical := f.element.Type.V
	isInteger := physical == format.Int32 || physical == format.Int64
	switch {
	case isInteger && f.spelling.kind == unsigned:
		return func(a, b []byte) int { return cmp.Compare(unsignedOf(a), unsignedOf(b)) }
	case isInteger:
		return func(a, b []byte) int { return cmp.Compare(signedOf(a), signedOf(b)) }
	case f.spelling.kind == float:
		return func(a, b []byte) int { return cmp.Compare(floatOf(a), floatOf(b)) }
	case f.spelling.kind == decimal:
		return func(a, b []byte) int {
			if len(a) == len(b) && len(a) > 0 {
				return cmp.Or(cmp.Compare(int8(a[0]), int8(b[0])), bytes.Compare(a, b))
			}
			return bigOf(a).Cmp(bigOf(b))
		}
	}
	return bytes.Compare
}

func signedOf(raw []byte) int64 {
	if len(raw) == 4 {
		return int64(int32(binary.LittleEndian.Uint32(raw)))
	}
	return int64(binary.LittleEndian.Uint64(raw))
}

func unsignedOf(raw []byte) uint64 {
	if len(raw) == 4 {
		return uint64(binary.LittleEndian.Uint32(raw))
	}
	return binary.LittleEndian.Uint64(raw)
}

func floatOf(raw []byte) float64 {
	if len(raw) == 4 {
		return float64(math.Float32frombits(binary.LittleEndian.Uint32(raw)))
	}
	return math.Float64frombits(binary.LittleEndian.Uint64(raw))
}

// longestBound keeps a footer small.
const longestBound = 256

// describe puts the bounds in a chunk's statistics. Beside a NaN they would let a reader skip rows that it needs.
func (b bounds) describe(statistics *format.Statistics) {
	isEmptyText := len(b.least) == 0
	if !isEmptyText && !b.hasNaN && max(len(b.least), len(b.greatest)) <= longestBound {
		statistics.MinValue, statistics.MaxValue = slices.Clone(b.least), slices.Clone(b.greatest)
	}
}

// tally adds up a leaf's chunks.
type tally struct {
	bounds
	bytes, entries, nulls int64
}

func (t *tally) add(leaf *Field, chunk *format.ColumnMetaData, b bounds) {
	t.bytes += chunk.TotalCompressedSize
	t.entries += chunk.NumValues
	t.nulls += chunk.Statistics.NullCount
	t.hasNaN = t.hasNaN || b.hasNaN
	if b.least != nil {
		t.include(leaf, b.least, b.greatest)
	}
}

func (t tally) statistics(leaf *Field) Statistics {
	s := Statistics{Bytes: t.bytes, Values: t.entries - t.nulls, Nulls: t.nulls, HasNaN: t.hasNaN}
	if t.least == nil || t.hasNaN {
		return s
	}
	var minIsExact, maxIsExact bool
	s.Min, minIsExact = leaf.Text(t.least)
	s.Max, maxIsExact = leaf.Text(t.greatest)
	s.HasBounds = minIsExact && maxIsExact
	return s
}
