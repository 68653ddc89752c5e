package parquetfile

import (
	"bufio"
	"bytes"
	"sync"
)

// lane has the buffers with which one goroutine works on one column chunk after another.
type lane struct {
	reader chunkReader
	writer
	// out is the page that is being filled.
	out    page
	digest digest
	// waiting has a chunk that is ready before its turn in the file.
	waiting bytes.Buffer
}

// idleLanes spares each file of a purge from allocating its buffers again.
var idleLanes = sync.Pool{New: func() any { return &lane{reader: chunkReader{input: bufio.NewReader(nil)}} }}

// largestIdleBuffer keeps one file's large pages from taking up memory after it.
const largestIdleBuffer = 8 << 20

// newLane must be released.
func (f *File) newLane() *lane {
	l, _ := idleLanes.Get().(*lane) // the pool has nothing else
	l.reader.file = f
	return l
}

func (l *lane) release() {
	if max(cap(l.reader.body), cap(l.reader.stored), cap(l.body), l.waiting.Cap()) <= largestIdleBuffer {
		idleLanes.Put(l)
	}
}
