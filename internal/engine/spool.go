package engine

import (
	"bufio"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"hash"
	"io"
	"iter"
	"math"
	"os"

	"github.com/keeptil/keeptil/internal/overlap"
	"github.com/keeptil/keeptil/internal/retention"
)

// Spool is a file of JSON lines that has no name, so that nothing is left of it after a crash.
type Spool struct {
	file *os.File
	sum  hash.Hash
	size int64
}

// NewSpool starts an empty one on the disk that has dir.
func NewSpool(dir string) (*Spool, error) {
	file, err := os.CreateTemp(dir, "spool-*")
	if err != nil {
		return nil, err
	}
	return &Spool{file: file, sum: sha256.New()}, os.Remove(file.Name())
}

func (s *Spool) Write(p []byte) (int, error) {
	n, err := s.file.Write(p)
	s.sum.Write(p[:n])
	s.size += int64(n)
	return n, err
}

// Content reads all that has been written.
func (s *Spool) Content() io.Reader { return io.NewSectionReader(s.file, 0, s.size) }

// Add writes a batch as one line.
func (s *Spool) Add(batch retention.Batch) error {
	text, err := batch.Encode()
	if err == nil {
		_, err = s.Write(append(text, '\n'))
	}
	return err
}

// Batches decodes the next batch while its reader works on the last.
func (s *Spool) Batches(at Extent) iter.Seq2[retention.Batch, error] {
	return overlap.Ahead(retention.Walking(func(emit retention.Emit) error {
		lines := bufio.NewScanner(io.NewSectionReader(s.file, at.Start, at.End-at.Start))
		lines.Buffer(nil, math.MaxInt)
		for lines.Scan() {
			batch, err := retention.DecodeBatch(lines.Bytes())
			if err == nil {
				err = emit(batch)
			}
			if err != nil {
				return cmp.Or(lines.Err(), err)
			}
		}
		return lines.Err()
	}))
}

// Size is where the next batch will start.
func (s *Spool) Size() int64 { return s.size }

// Digest is the SHA-256 of all that has been written, in hexadecimal.
func (s *Spool) Digest() string { return hex.EncodeToString(s.sum.Sum(nil)) }

// Close frees the file's space.
func (s *Spool) Close() error { return s.file.Close() }
