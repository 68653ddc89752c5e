package purge

import (
	"bytes"
	"context"
	"io"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
)

// CheckFooter fails as Open does, and downloads only the end of a file in a bucket.
func (t *Table) CheckFooter(ctx context.Context, f catalog.FileState) error {
	s := t.Source(f)
	defer s.Close()
	return s.openBy(ctx, t.fetchEnd)
}

// endSize is enough for most footers, which then take one request.
const endSize = 64 << 10

// fetchEnd goes by the size that the catalog has. With a wrong one, the file looks damaged.
func (t *Table) fetchEnd(ctx context.Context, f catalog.Readable) (content, error) {
	place, bucket, err := t.locate(ctx, f.Path)
	if err != nil {
		return content{}, err
	}
	if place.IsLocal() || f.Size <= 0 {
		return t.fetchWhole(ctx, f)
	}
	file := &rangeReader{ctx: ctx, bucket: bucket, key: place.Key, endOffset: max(f.Size-endSize, 0)}
	file.end = make([]byte, f.Size-file.endOffset)
	_, err = file.download(file.end, file.endOffset)
	return content{ReaderAt: file, Closer: io.NopCloser(nil), size: f.Size}, err
}

// rangeReader has the end of a file in a bucket, and asks for any other part.
type rangeReader struct {
	ctx       context.Context
	bucket    blob.Bucket
	key       string
	end       []byte
	endOffset int64
}

func (r *rangeReader) ReadAt(into []byte, offset int64) (int, error) {
	if offset >= r.endOffset {
		return bytes.NewReader(r.end).ReadAt(into, offset-r.endOffset)
	}
	return r.download(into, offset)
}

func (r *rangeReader) download(into []byte, offset int64) (int, error) {
	part, err := r.bucket.ReadRange(r.ctx, r.key, offset, int64(len(into)))
	if err != nil {
		return 0, err
	}
	defer part.Close()
	return io.ReadFull(part, into)
}
