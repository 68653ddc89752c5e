package faults

import (
	encoding "encoding/binary"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
)

// watchFiles reports the changes under some folders until the test ends. Several alike in a row are one,
// since the kernel joins some of them anyway, and a count must not depend on the machine's load.
func watchFiles(t *testing.T, changed func(path string), roots ...string) {
	fd, err := syscall.InotifyInit1(syscall.IN_CLOEXEC | syscall.IN_NONBLOCK)
	must(t, err)
	events := os.NewFile(uintptr(fd), "inotify")
	folders := map[uint32]string{}
	watch := func(top string) {
		_ = filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error { // a folder may be gone again
			if err == nil && entry.IsDir() {
				id, _ := syscall.InotifyAddWatch(fd, path, syscall.IN_CREATE|syscall.IN_MODIFY|syscall.IN_DELETE|syscall.IN_MOVED_TO)
				folders[uint32(id)] = path
			}
			return err
		})
	}
	for _, root := range roots {
		watch(root)
	}
	type event struct {
		path string
		mask uint32
	}
	var reader sync.WaitGroup
	reader.Go(func() {
		var last event
		buffer := make([]byte, 64<<10)
		for {
			n, err := events.Read(buffer)
			if err != nil {
				return
			}
			for rest := buffer[:n]; len(rest) > 0; {
				field := func(i int) uint32 { return encoding.NativeEndian.Uint32(rest[4*i:]) }
				end := syscall.SizeofInotifyEvent + field(3)
				name := strings.TrimRight(string(rest[syscall.SizeofInotifyEvent:end]), "\x00")
				next := event{filepath.Join(folders[field(0)], name), field(1)}
				rest = rest[end:]
				if next.mask == syscall.IN_CREATE|syscall.IN_ISDIR {
					watch(next.path)
				}
				if next != last {
					changed(next.path)
				}
				last = next
			}
		}
	})
	t.Cleanup(func() {
		_ = events.Close()
		reader.Wait()
	})
}
