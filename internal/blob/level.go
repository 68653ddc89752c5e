package blob

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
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

func (c *cloud) level(ctx context.Context, prefix string, visit func(Object) error) error {
	for object, err := range c.entries(ctx, query{prefix: prefix, isOneLevel: true}) {
		// A web console makes an empty object with the folder's own key, to show the folder.
		if err == nil && object.Key != prefix {
			err = visit(object)
		}
		if err != nil {
			return err
		}
	}
	return nil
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
