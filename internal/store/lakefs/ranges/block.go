package ranges

import (
	"encoding/binary"
	"hash/crc32"
	"math/bits"

	"github.com/klauspost/compress/snappy"
)

// block is one block as it is stored, with its compression byte and its checksum.
type block []byte

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Checksum is the masked CRC32C of a block and its compression byte.
func Checksum(block []byte) uint32 {
	return bits.RotateLeft32(crc32.Checksum(block, castagnoli), -15) + 0xa282ead8
}

// open returns the content, which may lie in the buffer.
func (b block) open(buffer *[]byte) ([]byte, error) {
	size := uint64(len(b) - blockTrailer)
	if Checksum(b[:size+1]) != binary.LittleEndian.Uint32(b[size+1:]) {
		return nil, corrupt("a block fails its checksum")
	}
	switch b[size] {
	case 0:
		return b[:size], nil
	case 1:
		if length, err := snappy.DecodedLen(b[:size]); err != nil || uint64(length) > maxExpansion*size {
			return nil, corrupt("a block does not decompress")
		}
		content, err := snappy.Decode((*buffer)[:cap(*buffer)], b[:size])
		if err != nil {
			return nil, corrupt("a block does not decompress")
		}
		*buffer = content
		return content, nil
	}
	return nil, corrupt("a block's compression is not Snappy")
}

func (b block) scan(buffer *[]byte, visit visitor) error {
	content, err := b.open(buffer)
	if err != nil {
		return err
	}
	if len(content) < 4 {
		return corrupt("a block is too short")
	}
	restarts := 4 * (1 + uint64(binary.LittleEndian.Uint32(content[len(content)-4:])))
	if restarts > uint64(len(content)) {
		return corrupt("a block is too short")
	}
	var key []byte
	for rest := content[:uint64(len(content))-restarts]; len(rest) > 0; {
		var shared, own, size uint64
		shared, rest = cutUvarint(rest)
		own, rest = cutUvarint(rest)
		size, rest = cutUvarint(rest)
		if shared > uint64(len(key)) || own+size > uint64(len(rest)) {
			return corrupt("a record runs past its block")
		}
		key = append(key[:shared], rest[:own]...)
		if err := visit(key, rest[own:own+size]); err != nil {
			return err
		}
		rest = rest[own+size:]
	}
	return nil
}

// eachRecord is scan for a data block.
func (b block) eachRecord(buffer *[]byte, visit visitor) error {
	return b.scan(buffer, func(key, value []byte) error {
		if len(key) < KeyTrailer {
			return corrupt("a key is too short")
		}
		return visit(key[:len(key)-KeyTrailer], value)
	})
}
