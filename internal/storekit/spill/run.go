package spill

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
)

// recordsPerBlock trades the size of the index in memory against the reading that a seek wastes.
const recordsPerBlock = 2048

// run is a sorted stretch of the file. Within a block, each key is stored without the prefix that it shares with the one before.
type run struct {
	blocks []block
	end    int64
}

type block struct {
	first  []byte
	offset int64
}

func (s *Set) writeRun() (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("sort on disk (TMPDIR says where): %w", err)
		}
	}()
	var r run
	if s.file != nil {
		r.end = s.runs[len(s.runs)-1].end
	} else {
		s.file, err = NamelessFile()
		if err != nil {
			return err
		}
	}
	s.runs = append(s.runs, r)
	var encoded []byte
	for records := range slices.Chunk(s.records, recordsPerBlock) {
		encoded = encoded[:0]
		var before []byte
		for _, rec := range records {
			key := s.key(rec)
			shared := sharedLength(key, before)
			for _, n := range [...]int64{int64(shared), int64(len(key) - shared), rec.value[0], rec.value[1]} {
				encoded = binary.AppendVarint(encoded, n)
			}
			encoded = append(encoded, key[shared:]...)
			before = key
		}
		if _, err := s.file.WriteAt(encoded, r.end); err != nil {
			return err
		}
		r.blocks = append(r.blocks, block{first: bytes.Clone(s.key(records[0])), offset: r.end})
		r.end += int64(len(encoded))
	}
	s.runs[len(s.runs)-1] = r
	return nil
}

// source is a sorted stream of records. key and value are those of its current one.
type source struct {
	key   []byte
	value Value
	// advance returns io.EOF after the last record.
	advance func(*source) error
}

// from starts at the block that would hold key.
func (r run) from(file io.ReaderAt, key []byte) *source {
	i, found := slices.BinarySearchFunc(r.blocks, key, func(b block, key []byte) int { return bytes.Compare(b.first, key) })
	if !found {
		i = max(i-1, 0)
	}
	size := r.end - r.blocks[i].offset
	unread := &io.LimitedReader{R: io.NewSectionReader(file, r.blocks[i].offset, size), N: size}
	reader := bufio.NewReaderSize(unread, 16<<10)
	return &source{advance: func(s *source) error {
		if unread.N == 0 && reader.Buffered() == 0 { // only this is the end: a file that ends sooner has lost keys
			return io.EOF
		}
		numbers, err := readNumbers(reader)
		if err == nil {
			shared, own := int(numbers[0]), int(numbers[1])
			s.key = slices.Grow(s.key[:shared], own)[:shared+own]
			s.value = Value{numbers[2], numbers[3]}
			_, err = io.ReadFull(reader, s.key[shared:])
		}
		if errors.Is(err, io.EOF) {
			return io.ErrUnexpectedEOF
		}
		return err
	}}
}

// readNumbers reads the start of a record.
func readNumbers(reader *bufio.Reader) (numbers [4]int64, err error) {
	ahead, err := reader.Peek(len(numbers) * binary.MaxVarintLen64) // the last records are shorter than that
	used := 0
	for i := range numbers {
		number, width := binary.Varint(ahead[used:])
		if width <= 0 {
			return numbers, cmp.Or(err, io.ErrUnexpectedEOF)
		}
		numbers[i] = number
		used += width
	}
	_, err = reader.Discard(used)
	return numbers, err
}

func (s *Set) memoryFrom(key []byte) *source {
	s.sort()
	i, _ := slices.BinarySearchFunc(s.records, key, func(r record, key []byte) int { return bytes.Compare(s.key(r), key) })
	return &source{advance: func(at *source) error {
		if i == len(s.records) {
			return io.EOF
		}
		at.key, at.value = s.key(s.records[i]), s.records[i].value
		i++
		return nil
	}}
}
