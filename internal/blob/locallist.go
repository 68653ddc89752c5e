package blob

import (
	"context"
	"errors"
	"io/fs"
	"iter"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/keeptil/keeptil/internal/overlap"
	"github.com/keeptil/keeptil/internal/retention"
)

// Most of a local listing is asking for sizes and times, so that is done for several chunks of files at once.
const (
	filesPerChunk = 1000
	chunksAhead   = 4
)

// chunk is some files that follow each other in one folder.
type chunk struct {
	folder string
	names  []string
}

// List fails with fs.ErrNotExist when the folder itself is missing.
func (local) List(ctx context.Context, prefix string) iter.Seq2[Object, error] {
	return listLocal(ctx, prefix, statChunk)
}

// Keys is List for a caller that needs neither sizes nor times, which may then be missing.
func Keys(ctx context.Context, bucket Bucket, prefix string) iter.Seq2[Object, error] {
	if _, isLocal := bucket.(local); !isLocal {
		return bucket.List(ctx, prefix)
	}
	return listLocal(ctx, prefix, func(_ context.Context, s chunk) ([]Object, error) {
		objects := make([]Object, len(s.names))
		for i, name := range s.names {
			objects[i].Key = s.folder + name
		}
		return objects, nil
	})
}

func listLocal(ctx context.Context, prefix string, describe func(context.Context, chunk) ([]Object, error)) iter.Seq2[Object, error] {
	return retention.Walking(func(emit func(Object) error) error {
		chunks := retention.Walking(func(found func(chunk) error) error { return walk(ctx, prefix, found) })
		return overlap.Drain(overlap.Map(ctx, chunksAhead, chunks, describe), emit)
	})
}

// namesIn returns a folder's files and folders in the order of their keys. The name of a folder ends in /.
func namesIn(folder string) ([]string, error) {
	dir, err := os.OpenFile(folder, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	entries, err := dir.ReadDir(-1)
	names := make([]string, 0, len(entries))
	for _, entry := range entries {
		if entry.IsDir() {
			names = append(names, entry.Name()+"/")
		} else if entry.Type().IsRegular() {
			names = append(names, entry.Name())
		}
	}
	slices.Sort(names)
	return names, err
}

func isFolder(name string) bool { return strings.HasSuffix(name, "/") }

// walk finds the files under a folder, at any depth, in the order of their keys.
func walk(ctx context.Context, folder string, found func(chunk) error) error {
	names, err := namesIn(folder)
	if err := errors.Join(err, ctx.Err()); err != nil {
		return err
	}
	for len(names) > 0 {
		if isFolder(names[0]) {
			// A folder that does not exist was removed since its name was read.
			if err := walk(ctx, folder+names[0], found); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
			names = names[1:]
			continue
		}
		files := names[:min(len(names), filesPerChunk)]
		nextFolder := slices.IndexFunc(files, isFolder)
		if nextFolder >= 0 {
			files = files[:nextFolder]
		}
		if err := found(chunk{folder, files}); err != nil {
			return err
		}
		names = names[len(files):]
	}
	return nil
}

// statChunk leaves out the files that were removed since their names were read.
// It asks by way of the open folder, so that the kernel need not follow the whole path for each.
func statChunk(_ context.Context, s chunk) ([]Object, error) {
	dir, err := os.Open(s.folder)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer dir.Close()
	objects := make([]Object, 0, len(s.names))
	fd := int(dir.Fd())
	for _, name := range s.names {
		object, err := statAt(fd, name, s.folder+name)
		if err == nil {
			objects = append(objects, object)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return objects, nil
}

// statAt describes the file with the given name in an open folder. It follows no link.
func statAt(folder int, name, key string) (Object, error) {
	var info unix.Stat_t
	err := error(unix.EINTR)
	for errors.Is(err, unix.EINTR) { // network file systems give it for the runtime's own signals
		err = unix.Fstatat(folder, name, &info, unix.AT_SYMLINK_NOFOLLOW)
	}
	if err != nil {
		return Object{}, &fs.PathError{Op: "lstat", Path: key, Err: err}
	}
	tag := strconv.AppendUint(make([]byte, 0, 48), info.Ino, 36)
	tag = strconv.AppendInt(append(tag, '-'), info.Size, 36)
	tag = strconv.AppendInt(append(tag, '-'), info.Mtim.Nano(), 36)
	return Object{Key: key, Size: info.Size, Modified: time.Unix(info.Mtim.Unix()).UTC(), Tag: string(tag)}, nil
}
