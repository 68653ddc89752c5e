package purge

import (
	"context"
	"errors"
	"io"

	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
)

// Sparse is Source for reading a few columns. Of a file in a bucket, it downloads only those.
func (t *Table) Sparse(f catalog.FileState) *Source {
	s := t.Source(f)
	s.fetch = t.fetchRanges
	return s
}

func (t *Table) fetchRanges(ctx context.Context, f catalog.Readable) (content, error) {
	file, err := t.fetchEnd(ctx, f)
	if _, isRemote := file.ReaderAt.(*rangeReader); isRemote {
		file.ReaderAt = &readAhead{from: file.ReaderAt, size: file.size}
	}
	return file, err
}

// A request takes about as long as a window's bytes do. Each column that is being read needs a window of its own.
const (
	windowSize = 1 << 20
	maxWindows = 16
)

// readAhead saves a request for each small page. It is not safe for concurrent use.
type readAhead struct {
	from io.ReaderAt
	size int64
	// windows has the newest last.
	windows []window
}

type window struct {
	offset int64
	bytes  []byte
}

func (r *readAhead) ReadAt(into []byte, offset int64) (int, error) {
	end := offset + int64(len(into))
	if len(into) >= windowSize || end > r.size {
		return r.from.ReadAt(into, offset)
	}
	for _, w := range r.windows {
		if w.offset <= offset && end <= w.offset+int64(len(w.bytes)) {
			return copy(into, w.bytes[offset-w.offset:]), nil
		}
	}
	w := window{offset: offset, bytes: make([]byte, min(windowSize, r.size-offset))}
	n, err := r.from.ReadAt(w.bytes, offset)
	if n < len(w.bytes) {
		return 0, errors.Join(err, io.ErrUnexpectedEOF)
	}
	r.windows = append(r.windows[max(len(r.windows)+1-maxWindows, 0):], w)
	return copy(into, w.bytes), nil
}
