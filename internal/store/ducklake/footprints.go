package ducklake

import (
	"context"

	"github.com/keeptil/keeptil/internal/retention"
)

// footprints has the catalog's file, the data path and the owned paths. Only the catalog knows the data path, unless the policy gives one.
func footprints(ctx context.Context, config retention.Config, ask bool) (all []retention.Footprint) {
	c, isLake := config.(*Config)
	if !isLake {
		return nil
	}
	for _, address := range append([]string{c.Catalog.File, c.DataPath}, c.OwnedPaths...) {
		if address != "" {
			all = append(all, retention.Footprint{Address: address})
		}
	}
	if c.DataPath != "" {
		return all
	}
	dataPath := retention.Footprint{Ending: ".parquet"}
	if ask {
		dataPath.Address = c.recordedDataPath(ctx)
	}
	return append(all, dataPath)
}

// recordedDataPath is empty if the catalog cannot be read. The lake's own store reports why.
func (c *Config) recordedDataPath(ctx context.Context) string {
	bare := *c
	bare.Job = Job{}
	lake, err := bare.OpenLake(ctx, false)
	if err != nil {
		return ""
	}
	defer lake.Close()
	if lake.storage.rootErr != nil {
		return ""
	}
	return lake.storage.root.String()
}
