package parquetfile

import (
	"encoding/binary"
	"slices"
	"strconv"
	"time"

	"github.com/parquet-go/bitpack/unsafecast"
	"github.com/parquet-go/parquet-go/deprecated"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"
)

// Column is one that a rewrite adds.
type Column struct {
	element schemaElement
	// number gives the value for a position in the old file. Without it, every row has the constant, which is nil for a null.
	number   func(position int64) int64
	constant []byte
}

func newColumn(name string, id int32, physical format.Type) Column {
	return Column{element: schemaElement{Name: name, FieldID: thrift.New(id), Type: thrift.New(physical), Repetition: thrift.New(format.Optional)}}
}

// Numbers is a column of 64-bit integers. number is called once for each row that stays, and with one lane in order.
func Numbers(name string, id int32, number func(position int64) int64) Column {
	c := newColumn(name, id, format.Int64)
	c.number = number
	return c
}

// Constant is a column that has one value in every row. text spells it, and is nil for a null. lakeType is DuckLake's name for its type.
func Constant(name string, id int32, lakeType string, text *string) (c Column, err error) {
	if text == nil {
		return newColumn(name, id, format.Int32), nil
	}
	switch lakeType {
	case "varchar":
		c = newColumn(name, id, format.ByteArray)
		c.element.ConvertedType = thrift.New(deprecated.UTF8)
		c.constant = append([]byte{}, *text...)
	case "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64":
		var number int64
		number, err = strconv.ParseInt(*text, 10, 64)
		c = newColumn(name, id, format.Int64)
		c.constant = binary.LittleEndian.AppendUint64(nil, uint64(number))
	case "date":
		var day time.Time
		day, err = time.Parse(time.DateOnly, *text)
		c = newColumn(name, id, format.Int32)
		c.element.ConvertedType = thrift.New(deprecated.Date)
		c.constant = binary.LittleEndian.AppendUint32(nil, uint32(day.Unix()/secondsInDay))
	}
	if c.constant == nil || err != nil {
		return c, Unsupportedf("column %q of the type %s comes from a folder's name", name, lakeType)
	}
	return c, nil
}

// rowsInAddedPage keeps the buffers small.
const rowsInAddedPage = 1 << 15

// generate writes the chunk of an added column, for the rows of one of the old file's row groups.
func (c *chunkCopy) generate(column Column, firstRow, rows int64) error {
	in := page{encoding: format.DeltaBinaryPacked, values: values{width: c.leaf.width()}}
	isNull := column.number == nil && column.constant == nil || c.clearedBy[c.leaf] != nil
	if column.constant != nil && !isNull {
		dictionary := values{width: c.leaf.width()}
		dictionary.add(column.constant)
		c.digest.useDictionary(&dictionary)
		c.bounds.widen(c.leaf, &dictionary)
		if err := c.writeDictionary(&dictionary); err != nil {
			return err
		}
		in.encoding, in.indexes = format.RLEDictionary, make([]int32, min(rows, rowsInAddedPage))
	}
	level := c.leaf.definition
	if isNull {
		level = 0
	}
	in.definitions = slices.Repeat([]byte{level}, int(min(rows, rowsInAddedPage)))
	filter := newRowFilter(c.Remove, firstRow)
	numbers := make([]int64, len(in.definitions))
	in.values.data = unsafecast.Slice[byte](numbers)
	for done := int64(0); done < rows; done += rowsInAddedPage {
		in.entries = int(min(rows-done, rowsInAddedPage))
		spans := filter.kept(&in, c.leaf)
		for _, s := range spans {
			for i := s.firstValue; column.number != nil && i < s.endValue; i++ {
				numbers[i] = column.number(firstRow + done + int64(i))
			}
		}
		if err := c.copyPage(&in, spans, []int32{0}); err != nil {
			return err
		}
	}
	return nil
}
