package ducklake

import (
	"context"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
)

// checkStorageKeys refuses the keys that apply to none of the lake's folders. Only the catalog knows where those are.
func (l *Lake) checkStorageKeys(ctx context.Context, dataPath string) error {
	options := l.config.Storage
	if err := options.CheckEndpoint(dataPath); err != nil {
		return err
	}
	folders := append([]blob.Place{l.storage.root}, l.owned...)
	hasRoot := l.storage.rootErr == nil // without one, work on files says what is wrong
	if !hasRoot || options.Check(folders...) == nil {
		return nil
	}
	tables, err := catalog.Get(ctx, l.catalog, catalog.Tx.Tables)
	if err != nil {
		return err
	}
	for _, table := range tables {
		if folder, err := l.storage.locate(table.Dir); err == nil {
			folders = append(folders, folder)
		}
	}
	return options.Check(folders...)
}
