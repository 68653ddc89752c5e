package blob

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	gocloud "gocloud.dev/blob"

	"github.com/keeptil/keeptil/internal/stall"
)

type leveller interface {
	level(ctx context.Context, prefix string, visit func(Object) error) error
}

// Level visits what lies directly under a prefix that ends in /. A folder has only a Key, which ends in / too.
// The bucket must be one that Open gave.
func Level(ctx context.Context, bucket Bucket, prefix string, visit func(Object) error) error {
	if b, ok := bucket.(leveller); ok {
		return b.level(ctx, prefix, visit)
	}
	return fmt.Errorf("list the folders of %s: %w", prefix, errors.ErrUnsupported)
}

func (b watched) level(ctx context.Context, prefix string, visit func(Object) error) error {
	return b.call(ctx, func(ctx context.Context, watch *stall.Watch) error {
		return Level(ctx, b.Bucket, prefix, func(object Object) error { return unwatched(watch, func() error { return visit(object) }) })
	})
}

func (c cloud) level(ctx context.Context, prefix string, visit func(Object) error) error {
	for listing := c.bucket.List(&gocloud.ListOptions{Prefix: prefix, Delimiter: "/"}); ; {
		object, err := listing.Next(ctx)
		switch {
		case err == io.EOF: //nolint:errorlint // a dropped connection wraps io.EOF too, and is not the end
			return nil
		case err != nil:
			return c.wrapError(prefix, err)
		case object.IsDir || !strings.HasSuffix(object.Key, "/"):
			if err := visit(Object{Key: object.Key, Size: object.Size, Modified: object.ModTime.UTC()}); err != nil {
				return err
			}
		}
	}
}

func (l local) level(ctx context.Context, prefix string, visit func(Object) error) error {
	entries, err := os.ReadDir(prefix)
	for i := 0; err == nil && i < len(entries); i++ {
		switch key := prefix + entries[i].Name(); {
		case entries[i].IsDir():
			err = visit(Object{Key: key + "/"})
		case entries[i].Type().IsRegular():
			var object Object
			object, err = l.Stat(ctx, key)
			if err == nil {
				err = visit(object)
			} else if errors.Is(err, fs.ErrNotExist) { // removed since its folder was read
				err = nil
			}
		}
	}
	return err
}
