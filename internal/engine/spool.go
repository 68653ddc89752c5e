package engine

import (
	"bufio"
	"cmp"
	"crypto/sha256"
	"hash"
	"io"
	"iter"
	"math"
	"os"

	"github.com/keeptil/keeptil/internal/overlap"
	"github.com/keeptil/keeptil/internal/retention"
)

// spool is a file of JSON lines that has no name, so that nothing is left of it after a crash.
type spool struct {
	file *os.File
	sum  hash.Hash
	size int64
}

func newSpool(dir string) (*spool, error) {
	file, err := os.CreateTemp(dir, "spool-*")
	if err != nil {
		return nil, err
	}
	return &spool{file: file, sum: sha256.New()}, os.Remove(file.Name())
}

func (s *spool) Write(p []byte) (int, error) {
	n, err := s.file.Write(p)
	s.sum.Write(p[:n])
	s.size += int64(n)
	return n, err
}

func (s *spool) content() io.Reader { return io.NewSectionReader(s.file, 0, s.size) }

func (s *spool) add(batch retention.Batch) error {
	text, err := batch.Encode()
	if err == nil {
		_, err = s.Write(append(text, '\n'))
	}
	return err
}

// batches decodes the next batch while its reader works on the last.
func (s *spool) batches(at extent) iter.Seq2[retention.Batch, error] {
	return overlap.Ahead(retention.Walking(func(emit retention.Emit) error {
		lines := bufio.NewScanner(io.NewSectionReader(s.file, at.Start, at.End-at.Start))
		for lines.Buffer(nil, math.MaxInt); lines.Scan(); {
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
