package blob

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/keeptil/keeptil/internal/overlap"
)

// looksPerChunk is short enough that one batch of files still hides the latency of a network file system.
const looksPerChunk = 250

// Current looks at several chunks of keys at once, each a run in one folder.
func (local) Current(ctx context.Context, keys []string) (map[string]Object, error) {
	var starts []int
	for i, key := range keys {
		if i == 0 || folderPart(key) != folderPart(keys[i-1]) || i-starts[len(starts)-1] == looksPerChunk {
			starts = append(starts, i)
		}
	}
	starts = append(starts, len(keys))
	objects := make([]*Object, len(keys))
	err := overlap.Each(len(starts)-1, parallelRequests, func(n int) error {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		return statInFolder(keys[starts[n]:starts[n+1]], objects[starts[n]:])
	})
	if err != nil {
		return nil, err
	}
	return byKey(keys, objects), nil
}

func folderPart(key string) string {
	folder, _ := filepath.Split(key)
	return folder
}

// statInFolder fills in the objects of the keys that exist. It asks by way of the open folder, so that the kernel
// need not follow the whole path for each. Where the folder is not opened, each whole path gets its own answer.
func statInFolder(keys []string, objects []*Object) error {
	folder, fd := folderPart(keys[0]), unix.AT_FDCWD
	if len(keys) > 1 {
		if opened, err := unix.Open(folder, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0); err == nil {
			defer unix.Close(opened)
			fd = opened
		}
	}
	for i, key := range keys {
		name := key
		if fd != unix.AT_FDCWD && key != folder {
			name = key[len(folder):]
		}
		object, err := statAt(fd, name, key)
		if err == nil {
			objects[i] = new(object)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}
