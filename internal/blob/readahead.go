package blob

import (
	"bytes"
	"cmp"
	"context"
	"sync"

	"github.com/keeptil/keeptil/internal/overlap"
)

// ReadAhead reads many files, several at once, and hands them over in order. Its buffers are used again,
// since a job can read gigabytes, a few megabytes at a time.
type ReadAhead[File, Prepared any] struct {
	// AtOnce is how many files are in hand.
	AtOnce int
	Read   func(ctx context.Context, file File, into *bytes.Buffer) error
	// Prepare runs beside the other files' reads. Its result may refer to the content.
	Prepare func(content []byte) Prepared
}

var buffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// Each calls use on each file, whose content is valid only during that call. With an error it returns the file that had it.
func (r ReadAhead[File, Prepared]) Each(ctx context.Context, files []File, use func(File, Prepared) error) (failed File, err error) {
	type fetched struct {
		buffer   *bytes.Buffer
		prepared Prepared
	}
	contents := overlap.Map(ctx, r.AtOnce, overlap.Values(files), func(ctx context.Context, file File) (f fetched, err error) {
		f.buffer = buffers.Get().(*bytes.Buffer)
		f.buffer.Reset()
		err = r.Read(ctx, file, f.buffer)
		if err == nil {
			f.prepared = r.Prepare(f.buffer.Bytes())
		}
		return f, err
	})
	for content, err := range contents {
		err = cmp.Or(ctx.Err(), err)
		if err == nil {
			err = use(files[0], content.prepared)
		}
		if err != nil {
			return files[0], err
		}
		buffers.Put(content.buffer)
		files = files[1:]
	}
	return failed, nil
}
