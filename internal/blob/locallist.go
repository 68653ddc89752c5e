package blob

import (
	"context"
	"errors"
	"io/fs"
	"iter"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/keeptil/keeptil/internal/overlap"
	"github.com/keeptil/keeptil/internal/retention"
)

// Most of a local listing is asking for sizes and times, so that is done for several shares of the files at once.
const (
	filesPerShare = 1000
	sharesAhead   = 4
)

// share is some files that follow each other in one folder.
type share struct {
	folder string
	names  []string
}

// List fails with fs.ErrNotExist when the folder itself is missing.
func (local) List(ctx context.Context, prefix string) iter.Seq2[Object, error] {
	return listLocal(ctx, prefix, statShare)
}

// Keys is List for a caller that needs neither sizes nor times, which may then be missing.
func Keys(ctx context.Context, bucket Bucket, prefix string) iter.Seq2[Object, error] {
	if _, isLocal := bucket.(local); !isLocal {
		return bucket.List(ctx, prefix)
	}
	return listLocal(ctx, prefix, func(_ context.Context, s share) ([]Object, error) {
		objects := make([]Object, len(s.names))
		for i, name := range s.names {
			objects[i].Key = s.folder + name
		}
		return objects, nil
	})
}

func listLocal(ctx context.Context, prefix string, describe func(context.Context, share) ([]Object, error)) iter.Seq2[Object, error] {
	return retention.Walking(func(emit func(Object) error) error {
		shares := retention.Walking(func(found func(share) error) error { return walk(ctx, prefix, found) })
		return overlap.Drain(overlap.Map(ctx, sharesAhead, shares, describe), emit)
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

func walk(ctx context.Context, folder string, found func(share) error) error {
	names, err := namesIn(folder)
	for err = errors.Join(err, ctx.Err()); err == nil && len(names) > 0; {
		taken := min(len(names), filesPerShare)
		if next := slices.IndexFunc(names[:taken], isFolder); next > 0 {
			taken = next
		}
		if !isFolder(names[0]) {
			err = found(share{folder, names[:taken]})
		} else if taken, err = 1, walk(ctx, folder+names[0], found); errors.Is(err, fs.ErrNotExist) {
			err = nil // removed since its name was read
		}
		names = names[taken:]
	}
	return err
}

// statShare leaves out the files that were removed since their names were read.
// It asks by way of the open folder, so that the kernel need not follow the whole path for each.
func statShare(_ context.Context, s share) ([]Object, error) {
	dir, err := os.Open(s.folder)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer dir.Close()
	objects, fd := make([]Object, 0, len(s.names)), int(dir.Fd())
	for _, name := range s.names {
		var info unix.Stat_t
		err := error(unix.EINTR)
		for errors.Is(err, unix.EINTR) { // network file systems give it for the runtime's own signals
			err = unix.Fstatat(fd, name, &info, unix.AT_SYMLINK_NOFOLLOW)
		}
		if err == nil {
			objects = append(objects, Object{Key: s.folder + name, Size: info.Size, Modified: time.Unix(info.Mtim.Unix()).UTC()})
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, &fs.PathError{Op: "lstat", Path: s.folder + name, Err: err}
		}
	}
	return objects, nil
}
