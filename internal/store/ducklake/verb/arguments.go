package verb

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake"
)

// Overrides are the flags that take the place of a policy's settings, or add to them. One that is empty was not given.
type Overrides struct {
	DataPath, MetadataSchema, DuckDB, S3Endpoint string
	OwnedPaths, IgnoreLakes                      []string
	MinAge, DuckDBTimeout                        *retention.Duration
}

// Apply changes a lake's settings. Relative paths start from dir.
func (o Overrides) Apply(config *ducklake.Config, dir string) error {
	config.MetadataSchema = cmp.Or(o.MetadataSchema, config.MetadataSchema)
	if o.MinAge != nil {
		config.Job.MinAge = *o.MinAge
	}
	if o.DuckDBTimeout != nil {
		config.DuckDBTimeout = *o.DuckDBTimeout
	}
	if err := config.SetPaths(o.DataPath, o.DuckDB, dir); err != nil {
		return fmt.Errorf("--data-path: %w", err)
	}
	if err := config.AddOwnedPaths(o.OwnedPaths, dir); err != nil {
		return fmt.Errorf("--owned-path: %w", err)
	}
	for _, text := range o.IgnoreLakes {
		var id ducklake.LakeID
		if err := id.UnmarshalText([]byte(text)); err != nil {
			return fmt.Errorf("--ignore-lake: %w", err)
		}
		config.IgnoreLakes = append(slices.Clip(config.IgnoreLakes), id)
	}
	if o.S3Endpoint == "" {
		return nil
	}
	return config.Storage.S3Endpoint.UnmarshalText([]byte(o.S3Endpoint))
}

// ParseVersions reads snapshot ids, which commas or spaces separate.
func ParseVersions(text string) (ids []int64, err error) {
	for word := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' || r == ' ' }) {
		id, err := strconv.ParseUint(word, 10, 63)
		if err != nil {
			return nil, fmt.Errorf("%q is not a snapshot id", word)
		}
		ids = append(ids, int64(id))
	}
	if len(ids) == 0 {
		return nil, errors.New("it lists no snapshot")
	}
	return ids, nil
}
