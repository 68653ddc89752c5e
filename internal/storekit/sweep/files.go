package sweep

import (
	"context"
	"time"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
)

// Files works on batches whose items are files.
type Files struct {
	Storage *Storage
	// Locate says where an item's file is.
	Locate func(retention.ID) blob.Place
}

// Under is for items whose IDs are keys relative to a folder.
func (s *Storage) Under(folder blob.Place) Files {
	return Files{Storage: s, Locate: func(id retention.ID) blob.Place { return folder.At(folder.Key + string(id)) }}
}

// Places lists where a batch's files are, in its order.
func (f Files) Places(batch retention.Batch) []blob.Place {
	places := make([]blob.Place, len(batch.Items))
	for i, item := range batch.Items {
		places[i] = f.Locate(item.ID)
	}
	return places
}

// Delete deletes a batch's files.
func (f Files) Delete(ctx context.Context, batch retention.Batch) error {
	return f.Storage.Delete(ctx, f.Places(batch))
}

// Look returns the items whose files are still there.
func (f Files) Look(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	found, err := f.Storage.Stat(ctx, f.Places(batch))
	if err != nil {
		return batch, err
	}
	if len(found) == 0 {
		return batch.With(nil), nil
	}
	return batch.Keep(func(item retention.Item) bool {
		_, there := found[f.Locate(item.ID)]
		return there
	}), nil
}

// Unchanged is for Check. It returns, as they are now, the files that still have the size and time of their planned items.
func (f Files) Unchanged(ctx context.Context, batch retention.Batch) (map[retention.ID]blob.Object, error) {
	places := f.Places(batch)
	found, err := f.Storage.Stat(ctx, places)
	if err != nil {
		return nil, err
	}
	unchanged := make(map[retention.ID]blob.Object, len(found))
	for i, planned := range batch.Items {
		file, there := found[places[i]]
		// S3 tells a single object's time to the second, and a listed one's more finely.
		sameTime := Written(file).Sub(planned.Time).Abs() < time.Second
		if there && sameTime && planned.Bytes != nil && *planned.Bytes == file.Size {
			unchanged[planned.ID] = file
		}
	}
	return unchanged, nil
}

// Item is a plan's item for a file.
func Item(id retention.ID, file blob.Object) retention.Item {
	return retention.Item{ID: id, Time: Written(file), Bytes: new(file.Size)}
}

// Written is when a file was written. It is zero where storage does not tell, which some servers say with the year 1970.
func Written(file blob.Object) time.Time {
	if file.Modified.Unix() <= 0 {
		return time.Time{}
	}
	return file.Modified.UTC()
}

// Undated is the keeper of a file whose Written is zero.
var Undated = retention.Doubt("storage gives no time for the file")
