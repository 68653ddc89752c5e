package bucket_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/bucket"
	"github.com/keeptil/keeptil/internal/store/ducklake"
	"github.com/keeptil/keeptil/internal/store/ducklake/sample"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

const everything = `objects: [{name: all, match: "*", older_than: 30d}]` + "\n"

func TestKeepLastCountsNothingThatMayBeABadDump(t *testing.T) {
	s := newSite(t, directory)
	s.put(50, "db/older")
	s.put(40, "db/good")
	s.write("db/empty-1", "", s.ago(35))
	s.write("db/empty-2", "", s.ago(34))
	s.write("db/future", "x", s.now.AddDate(1, 0, 0))
	s.write("db/soon", "x", s.now.Add(time.Minute))
	s.write("db/undated", "x", time.Unix(0, 0))
	s.put(1, "db/table/_delta_log/0.json")
	s.use(`objects: [{match: "db/*", older_than: 30d, keep_last: 1}, {match: "*", older_than: 1d}]`)
	equal(t, "what is blocked", s.reasons(), map[string]string{"db/future": "a time in the future", "db/undated": "storage gives no time for the file"})
	s.MustApply()
	s.wantStored("db/good", "db/empty-2", "db/future", "db/soon", "db/undated", "db/table/_delta_log/0.json")
	equal(t, "the keepers", s.WantStanding("db/good", retention.Live).KeptBy, []retention.Keeper{{Kind: retention.ByRule, Name: "keep_last"}})
}

func TestKeepMonthly(t *testing.T) {
	s := newSite(t, directory)
	for _, day := range []string{"2020-01-05", "2020-01-20", "2020-02-01", "2020-02-29", "2020-06-10", "2020-06-11", "2020-06-12"} {
		s.write(day, "dump", must(time.Parse(time.DateOnly, day)))
	}
	s.use(`objects: [{match: "*", older_than: 30d, keep_last: 2, keep_monthly: 2}]`).MustApply()
	s.wantStored("2020-02-29", "2020-06-11", "2020-06-12")
}

func TestASavedPlanIsDecidedAgain(t *testing.T) {
	on(t, func(s *site) {
		s.put(60, "db/1", "t/part-0", "plain")
		s.put(50, "db/2")
		s.put(40, "db/3")
		plan := s.use(`objects: [{match: "db/*", older_than: 30d, keep_last: 1}, {match: "*", older_than: 30d}]`).SavedPlan()
		s.remove("db/3", s.now)
		s.put(0, "t/_delta_log/0.json")
		storetest.RequireOK(s.t, s.Try(engine.ApplyRequest{Saved: plan}))
		s.wantStored("db/2", "t/part-0", "t/_delta_log/0.json")
	}, directory, plain)
}

func TestAnObjectRewrittenAfterItsCheckStays(t *testing.T) {
	on(t, func(s *site) {
		s.put(60, "a", "b")
		s.Bench = storetest.NewBench(s.t, storetest.Intercept(bucket.Kind, func(step storetest.Step) error {
			if step.Call == storetest.Act {
				s.write("a", "new", s.now)
			}
			return nil
		}))
		equal(s.t, "done", s.use(everything).MustApply().Rules[0].Done.Items, 1)
		s.wantStored("a")
	}, directory, plain)
}

func TestLinksAreNotFollowed(t *testing.T) {
	s := newSite(t, directory)
	s.put(60, "../outside/a", "swapped/a", "plain")
	outside := filepath.Join(s.dir, "../outside")
	check(t, os.Symlink(outside, filepath.Join(s.dir, "db")))
	check(t, os.Symlink(filepath.Join(outside, "a"), filepath.Join(s.dir, "file")))
	plan := s.use(`objects: [{match: "db/*", older_than: 30d}, {match: "*", older_than: 30d}]`).SavedPlan()
	moved := filepath.Join(outside, "moved")
	check(t, os.Rename(filepath.Join(s.dir, "swapped"), moved))
	check(t, os.Symlink(moved, filepath.Join(s.dir, "swapped")))
	equal(t, "done", storetest.RequireOK(t, s.Try(engine.ApplyRequest{Saved: plan})).Rules[1].Done.Items, 1)
	for _, name := range []string{"db/a", "file", "swapped/a"} {
		must(os.Stat(filepath.Join(s.dir, name)))
		s.WantStanding(name, retention.Gone)
	}
}

func TestNothingGoesFromWhatHasItsOwnBookkeeping(t *testing.T) {
	on(t, func(s *site) {
		want := map[string]string{
			"delta/A=1/part":                "Delta table delta/",
			"delta/_delta_log/0.json":       "Delta table delta/",
			"ice/data/part":                 "Iceberg table ice/",
			"ice/metadata/v1.metadata.json": "Iceberg table ice/",
			"hudi/.hoodie/x":                "Hudi table hudi/",
			"hudi/2020/part":                "Hudi table hudi/",
			"repo/_lakefs/dummy":            "lakeFS namespace repo/",
			"repo/data/x":                   "lakeFS namespace repo/",
			"lake/t/ducklake-0198.parquet":  "DuckLake lake/t/",
			"cold/readme":                   "archive cold",
			"inner/kept":                    "store inner",
		}
		for name := range want {
			s.put(60, name)
		}
		s.put(60, "cold2/a", "inner/a.tmp")
		cold := strings.NewReplacer("storage: {", "", "}", "").Replace(s.keys("cold", ", "))
		s.use(everything, `  inner: {kind: bucket, `+s.keys("inner", ", ")+`objects: [{match: "*.tmp", older_than: 1d}]}`+"\n", "archives: {cold: {"+cold+"}}\n")
		s.MustApply()
		equal(s.t, "what is blocked", s.reasons(), want)
		files, _ := s.stored()
		equal(s.t, "the files left", len(files), len(want))

		s.Load(storetest.Policy("bucket", s.keys("delta/A=1", "\n")+everything))
		equal(s.t, "what is blocked in a store inside a table", s.reasons(), map[string]string{"part": "Delta table delta/"})
	}, directory, plain)
}

// database stands for any kind whose store is a SQLite file.
var database = config.Kind{Name: "database", Parse: func(s *config.Section) retention.Config { return inFile{path: s.Abs("app.db")} }}

type inFile struct {
	retention.Config
	path string
}

func (f inFile) Location() string  { return f.path }
func (inFile) RuleNames() []string { return nil }

func TestAFolderThatHasKeeptilAndItsStores(t *testing.T) {
	b := storetest.NewBench(t, bucket.Kind, database)
	s := &site{Bench: b, t: t, dir: b.Dir, now: time.Now()}
	b.Load(storetest.Policy("bucket", "url: .\n"+everything) + "  app: {kind: database}\n")
	s.put(0, filepath.Base(b.Policy.File), "app.db", "app.db-wal", "app.db.bak")
	b.Hold("case", "nothing")
	b.SetNow(s.now.AddDate(1, 0, 0))
	report := storetest.RequireOK(t, b.Try(engine.ApplyRequest{Stores: b.Policy.Stores[:1]}))
	equal(t, "done", report.Rules[0].Done.Items, 1)
	for _, path := range []string{b.Policy.State, filepath.Base(b.Policy.File), "app.db", "app.db-wal"} {
		must(os.Stat(filepath.Join(b.Dir, strings.TrimPrefix(path, b.Dir))))
	}
	equal(t, "the markers", len(must(os.ReadDir(filepath.Join(b.Dir, ".keeptil-holds")))), 1)
	b.Release("case")
	if _, err := os.Stat(filepath.Join(b.Dir, ".keeptil-holds")); !os.IsNotExist(err) {
		t.Errorf("the markers' folder outlives the hold: %v", err)
	}
}

func TestAHoldOnAWiderStoreKeepsANarrowerOnesFiles(t *testing.T) {
	s := newSite(t, directory)
	s.put(60, "db/a")
	s.use(everything).Hold("case", "db/*")
	storetest.NewBench(t, bucket.Kind).Load(storetest.Policy("bucket", s.keys("db", "\n")+everything)).MustApply()
	s.wantStored("db/a")
}

func TestALakeOfThePolicyIsAskedWhereItsFilesAre(t *testing.T) {
	s := newSite(t, directory)
	catalog := filepath.Join(t.TempDir(), "lake.sqlite")
	s.put(60, "lake/added.parquet", "lake/notes", "export.parquet", "export.csv")
	s.Bench = storetest.NewBench(t, bucket.Kind, ducklake.Kind)
	s.use(everything, fmt.Sprintf("  lake: {kind: ducklake, catalog: %q}\n", catalog))
	const doubt = "store lake, which could not be asked where its files are"
	equal(t, "while there is no catalog", s.reasons(), map[string]string{"lake/added.parquet": doubt, "export.parquet": doubt})
	check(t, os.WriteFile(catalog, nil, 0o600))
	lake := sample.Lake{DB: must(sqldb.OpenSQLite(t.Context(), catalog, true))}
	check(t, lake.Create(t.Context(), s.dir+"/lake/", s.ago(60)))
	check(t, lake.DB.Close())
	equal(t, "with the catalog", s.reasons(), map[string]string{"lake/added.parquet": "store lake", "lake/notes": "store lake"})
}

func TestBadPolicies(t *testing.T) {
	b := storetest.NewBench(t, bucket.Kind)
	for keys, want := range map[string]string{
		"url: x\nversions: {older_than: 1d}":                                          "a directory has no versions",
		"url: gs://b\nuploads: {older_than: 1d}":                                      "only S3",
		"url: s3://b\nstorage: {versions: {older_than: 1d}}":                          "beside storage",
		"url: x\nstorage: {region: eu-west-1}":                                        "region",
		"url: ftp://b":                                                                "only directories",
		"url: x\nobjects: [{match: a}]":                                               "older_than: is required",
		"url: x\nobjects: [7]":                                                        "wrong type",
		"url: x\nobjects: [{match: ../a, older_than: 1d}]":                            "name starts after",
		"url: s3://b\nobjects: [{match: 's3://b/*', older_than: 1d}]":                 "name starts after",
		"url: x\nobjects: [{name: versions, match: a, older_than: 1d}]":               "duplicate name",
		"url: x\nobjects: [{match: a, older_than: 1d, time_travel: 1d}]":              "unknown key",
		"url: x\nobjects: [{match: '*', older_than: 1d}, {match: a, older_than: 9d}]": "put this rule before it",
		"url: x\npersonal: [{match: '/a/{user}'}]":                                    "name starts after",
	} {
		_, err := b.Parse(storetest.Policy("bucket", keys))
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v", keys, err)
		}
	}
}

func TestAMissingFolderIsNotAnEmptyOne(t *testing.T) {
	s := newSite(t, directory).use(everything)
	check(t, os.Remove(s.dir))
	if !s.MakePlan().Report().Any(engine.Failed) {
		t.Error("the plan succeeds")
	}
}

func TestInit(t *testing.T) {
	s := newSite(t, directory)
	s.put(60, "backups/a.gz", "logs/a", "x\": ${HOME}*logs/a", "restic-backup/data/00/a", "tables/t/_delta_log/0.json", ".git/config", "avatars/u7.png")
	s.use("")
	plain, guessed := s.Drafted(bucket.Kind, s.dir)
	equal(t, "the rules in force", s.Policy.Stores[0].Config.RuleNames(), nil)
	equal(t, "the guesses", s.Load(guessed).Policy.Stores[0].Config.RuleNames(), []string{"backups", "logs", "x_HOME_logs"})
	if !strings.Contains(plain, `#? - {match: "avatars/{user}.*"}`) || !strings.Contains(plain, "No rule is guessed for tables/") || strings.Count(plain, "keep_last") != 1 {
		t.Errorf("the draft is\n%s", plain)
	}
	equal(t, "the drafts of another kind", must(bucket.Kind.Discover(t.Context(), "redis://bucket.invalid", config.Environment{})), nil)
}

func TestAPlanNamesAFolderThatCannotBeWritten(t *testing.T) {
	if os.Geteuid() == 0 {
		t.Skip("root can write to any folder")
	}
	s := newSite(t, directory)
	s.put(60, "open/a", "shut/a", "shut/b")
	folder := filepath.Join(s.dir, "shut")
	check(t, os.Chmod(folder, 0o555))
	notes := s.use(everything).MakePlan().Report().Stores[0].Notes
	check(t, os.Chmod(folder, 0o755))
	if len(notes) != 1 || !strings.Contains(notes[0].Text, folder) {
		t.Errorf("the notes are %v", notes)
	}
}
