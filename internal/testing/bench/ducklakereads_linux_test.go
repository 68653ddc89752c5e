package bench

import (
	binaries "encoding/binary"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// watchOpens has the kernel note each file that is opened in a folder. The function that it returns gives their names.
func watchOpens(t *testing.T, dir string) func() map[string]bool {
	watch, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	must(t, err)
	t.Cleanup(func() { must(t, unix.Close(watch)) })
	_, err = unix.InotifyAddWatch(watch, dir, unix.IN_OPEN)
	must(t, err)
	return func() map[string]bool {
		names, buffer := map[string]bool{}, make([]byte, 1<<16)
		for {
			size, err := unix.Read(watch, buffer)
			if errors.Is(err, unix.EAGAIN) {
				return names
			}
			must(t, err)
			for events := buffer[:size]; len(events) > 0; {
				var event unix.InotifyEvent
				start, err := binaries.Decode(events, binaries.NativeEndian, &event)
				must(t, err)
				same(t, "whether the kernel dropped events", event.Mask&unix.IN_Q_OVERFLOW != 0, false)
				end := start + int(event.Len)
				names[strings.TrimRight(string(events[start:end]), "\x00")] = true
				events = events[end:]
			}
		}
	}
}

func TestDuckLake_erase_one(t *testing.T) {
	const files = 100
	rows := scaled(t, 10_000_000)
	ours := newEventLake(t, rows, files, fmt.Sprint("id = ", rows/2))
	theirs := ours.copy()
	baseline := theirs.rewrite()
	dataFiles := strings.Fields(ours.ask("SELECT data_file FROM ducklake_list_files('l', 'events')"))
	same(t, "the data files", len(dataFiles), files)

	opened := watchOpens(t, filepath.Join(ours.dir, "data", "main", "events"))
	spent := ours.erase("ducklake-erase-one")
	names := opened()
	read := slices.DeleteFunc(dataFiles, func(path string) bool { return !names[filepath.Base(path)] })
	ours.hasErased(theirs, files)
	job := fmt.Sprintf("DuckLake: erase one of %s rows from all history, in %d files", count(rows), files)
	printRow(job, spent, describeRewrite(baseline), against(fmt.Sprintf("opened %d of the data files", len(read)), "1", len(read) == 1))
}
