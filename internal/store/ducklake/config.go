// Package ducklake deletes and erases a DuckLake's rows, expires its snapshots and deletes its unused files, without the DuckDB extension.
package ducklake

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/keep"
)

// Kind is the policy's `kind: ducklake`.
var Kind = config.Kind{Name: "ducklake", Parse: parse, Cover: coverTable, Discover: discover, Personal: personalOf, Footprints: footprints, Memos: memoSorts}

const (
	// DefaultMinAge is longer than most transactions.
	DefaultMinAge = time.Hour
	// defaultGrace is DuckLake's own default for delete_older_than.
	defaultGrace = 2 * retention.Day
)

// The stages. Each has one rule, of the same name, except that the policy names those of the rows.
const (
	StageOptions   = "options"
	StageRows      = "rows"
	StageCompact   = "compact"
	StageSnapshots = "snapshots"
	StageFiles     = "files"
	StageOrphans   = "orphans"
)

// Config is a lake and the work to do on it. Its paths are absolute.
type Config struct {
	Catalog        sqldb.Address `json:"catalog" policy:"required"`
	MetadataSchema string        `json:"metadata_schema"`
	// DataPath replaces the one that the catalog records.
	DataPath string       `json:"data_path"`
	Storage  blob.Options `json:"storage"`
	// OwnedPaths are folders outside the data path from which the lake may delete the files that it is done with.
	OwnedPaths []string `json:"owned_paths"`
	// IgnoreLakes are other lakes that block nothing when they cannot be read.
	IgnoreLakes []LakeID `json:"ignore_lakes"`
	// DuckDB is the program that merges and flushes: a path, or a name on PATH.
	DuckDB string `json:"duckdb"`
	// DuckDBTimeout bounds one run of that program. Zero means DefaultDuckDBTimeout.
	DuckDBTimeout retention.Duration `json:"duckdb_timeout"`
	Personal      []PersonalEntry    `json:"personal"`
	Job           Job                `json:"-"`

	// coveredTables are the names, as table/SCHEMA.TABLE, of the tables that an obligation covers and that no rule takes all the rows of.
	coveredTables []string
}

type keys struct {
	Config
	Rows      []RowRule    `json:"rows"`
	Snapshots snapshotKeys `json:"snapshots"`
	Compact   *compactKeys `json:"compact"`
	Files     ageKeys      `json:"files"`
	Orphans   *ageKeys     `json:"orphans"`
}

type ageKeys struct {
	OlderThan *retention.Duration `json:"older_than"`
	Limits    retention.Limits    `json:"limits"`
}

type snapshotKeys struct {
	ageKeys
	keep.Rules
	MinAge retention.Duration `json:"min_age"`
}

type compactKeys struct {
	Merge        bool             `json:"merge"`
	EraseDeleted eraseKey         `json:"erase_deleted"`
	Limits       retention.Limits `json:"limits"`
}

func parse(s *config.Section) retention.Config {
	k := keys{Snapshots: snapshotKeys{MinAge: retention.Span(DefaultMinAge)}}
	config.Decode(s, &k)
	c := k.Config
	c.Catalog = c.Catalog.From(s.Dir)
	if err := c.SetPaths(c.DataPath, c.DuckDB, s.Dir); err != nil {
		s.Failf("data_path", "%v", err)
	}
	c.OwnedPaths = nil
	if err := c.AddOwnedPaths(k.OwnedPaths, s.Dir); err != nil {
		s.Failf("owned_paths", "%v", err)
	}
	c.Job = Job{
		Expire:  &Expiry{OlderThan: keep.Cutoff{Age: k.Snapshots.OlderThan}, Keep: k.Snapshots.Rules},
		Cleanup: &keep.Cutoff{Age: k.Files.OlderThan},
		MinAge:  k.Snapshots.MinAge,
		limits:  map[string]retention.Limits{StageSnapshots: k.Snapshots.Limits, StageFiles: k.Files.Limits},
	}
	checkPersonal(s, c.Personal)
	c.Job.Rows = checkRowRules(s, k.Rows)
	if k.Orphans != nil {
		c.Job.Orphans, c.Job.limits[StageOrphans] = &keep.Cutoff{Age: k.Orphans.OlderThan}, k.Orphans.Limits
	}
	if k.Compact != nil {
		c.Job.Erase, c.Job.limits[StageCompact] = k.Compact.EraseDeleted.erasure, k.Compact.Limits
		if k.Compact.Merge {
			c.Job.Compact = &Compaction{Merge: &Merge{}}
		}
	}
	return &c
}

// SetPaths sets those of the data path and the duckdb program that are given, taking relative ones from dir.
func (c *Config) SetPaths(dataPath, program, dir string) (err error) {
	if strings.Contains(program, "/") {
		place, _ := blob.Locate(program, dir) // a program that is not there is reported when it is needed
		program = place.Key
	}
	c.DuckDB = cmp.Or(program, c.DuckDB, "duckdb")
	if dataPath == "" {
		return nil
	}
	c.DataPath, err = folderAt(dataPath, dir)
	return err
}

// AddOwnedPaths takes relative ones from dir.
func (c *Config) AddOwnedPaths(paths []string, dir string) error {
	for _, path := range paths {
		folder, err := folderAt(path, dir)
		if err != nil {
			return err
		}
		c.OwnedPaths = append(slices.Clip(c.OwnedPaths), folder)
	}
	return nil
}

// folderAt checks an address that a user gave for a folder, and never quotes it.
func folderAt(address, dir string) (string, error) {
	if strings.TrimSpace(address) == "" {
		return "", errors.New("it names no folder")
	}
	place, err := blob.LocateFolder(address, dir)
	if err != nil {
		return "", err
	}
	if place.IsLocal() && sqldb.LooksLikeServer(strings.TrimPrefix(address, "file://")) {
		return "", errors.New("it reads like the address of a database, and not of a folder")
	}
	return place.String(), nil
}

// Location implements retention.Config.
func (c *Config) Location() string {
	if c.MetadataSchema != "" {
		return c.Catalog.String() + ", schema " + c.MetadataSchema
	}
	return c.Catalog.String()
}

// RuleNames implements retention.Config.
func (c *Config) RuleNames() []string {
	return slices.Concat(c.Job.rowRuleNames(), storekit.Filter(stageOrder, c.Job.has), c.coveredTables)
}
