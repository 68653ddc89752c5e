package faults

import (
	"math/rand/v2"
	"slices"
	"strings"
)

// target is a kind of store on one sort of server.
type target struct {
	name  string
	build func(*scenario)
	// weight is its share of the trials. Those that cost more have less.
	weight int
	// restartCost is how many of its restarts are drawn for each one that is run. It is 0 for a store without a server.
	restartCost int
	// hasFiles is set if the store has files on this machine, and hasArchives if its rules can archive.
	hasFiles, hasArchives bool
	// isLake is set if it can purge rows.
	isLake bool
}

var (
	bucketDirectory  = &target{name: "bucket-directory", build: bucketInDirectory, weight: 5, hasFiles: true}
	bucketS3         = &target{name: "bucket-s3", build: bucketOnS3, weight: 5, restartCost: 3}
	sqlPostgres      = &target{name: "sql-postgres", build: sqlOnPostgres, weight: 8, restartCost: 1, hasArchives: true}
	sqlMySQL         = &target{name: "sql-mysql", build: sqlOnMySQL, weight: 7, restartCost: 2, hasArchives: true}
	sqlSQLite        = &target{name: "sql-sqlite", build: sqlOnSQLite, weight: 6, hasFiles: true, hasArchives: true}
	dagsterPostgres  = &target{name: "dagster-postgres", build: dagsterOnPostgres, weight: 6, restartCost: 1, hasArchives: true}
	dagsterMySQL     = &target{name: "dagster-mysql", build: dagsterOnMySQL, weight: 5, restartCost: 2, hasArchives: true}
	dagsterSQLite    = &target{name: "dagster-sqlite", build: dagsterOnSQLite, weight: 5, hasFiles: true, hasArchives: true}
	ducklakePostgres = &target{name: "ducklake-postgres", build: ducklakeOnPostgres, weight: 6, restartCost: 1, hasFiles: true, hasArchives: true, isLake: true}
	ducklakeS3       = &target{name: "ducklake-s3", build: ducklakeOnS3, weight: 4, restartCost: 3, hasArchives: true, isLake: true}
	ducklakeSQLite   = &target{name: "ducklake-sqlite", build: ducklakeOnSQLite, weight: 6, hasFiles: true, hasArchives: true, isLake: true}
	ducklakeDuckDB   = &target{name: "ducklake-duckdb", build: ducklakeOnDuckDB, weight: 3, hasFiles: true, hasArchives: true, isLake: true}
	lakeFS           = &target{name: "lakefs", build: lakefsScenario, weight: 4, restartCost: 3, hasFiles: true}
	redisKeys        = &target{name: "redis", build: redisScenario, weight: 7, restartCost: 1, hasArchives: true}
	jetStream        = &target{name: "jetstream", build: jetstreamScenario, weight: 7, restartCost: 1, hasArchives: true}
	mongoDB          = &target{name: "mongodb", build: mongodbScenario, weight: 6, restartCost: 4, hasArchives: true}
	archivesMerge    = &target{name: "archives-merge", build: segmentsToMerge, weight: 4, hasFiles: true, hasArchives: true}
	archivesHeld     = &target{name: "archives-held", build: segmentsHeldInPart, weight: 3, hasFiles: true, hasArchives: true}
	archivesTrim     = &target{name: "archives-trim", build: segmentExpiredInPart, weight: 3, hasFiles: true, hasArchives: true}
)

var targets = []*target{
	bucketDirectory, bucketS3, sqlPostgres, sqlMySQL, sqlSQLite, dagsterPostgres, dagsterMySQL, dagsterSQLite,
	ducklakePostgres, ducklakeS3, ducklakeSQLite, ducklakeDuckDB, lakeFS, redisKeys, jetStream, mongoDB, archivesMerge, archivesHeld, archivesTrim,
}

// traits is a set of the things that a trial can have, whatever its target.
type traits uint

const (
	archiving     traits = 1 << iota // its rules archive
	paced                            // a rate cuts its rules into many batches
	holding                          // a hold is placed in mid-run
	erasing                          // a person is erased from it, from a second store and from their archives
	purging                          // rows are deleted and purged from a lake's files
	postgresState                    // the state is in PostgreSQL
	workers                          // a Temporal worker does the work
)

// allTraits has each trait with its chance, where it is possible.
var allTraits = []struct {
	traits
	name    string
	percent int
}{
	{archiving, "archive", 50}, {paced, "batches", 20}, {holding, "hold", 25}, {erasing, "erasure", 15},
	{purging, "purge", 50}, {postgresState, "pgstate", 20}, {workers, "workers", 6},
}

func (t traits) has(other traits) bool { return t&other != 0 }

// recipe says what a trial is made of.
type recipe struct {
	target *target
	traits
	fault *fault
	// link has the traffic that times the fault. A fault of a connection strikes there too.
	link link
}

func (r recipe) String() string {
	words := []string{r.target.name}
	for _, trait := range allTraits {
		if r.has(trait.traits) {
			words = append(words, trait.name)
		}
	}
	return strings.Join(words, ",") + "," + r.fault.name + "@" + string(r.link)
}

// shortCampaign has each target, trait, fault and link. Every kind of server is stalled. The slowest come first.
var shortCampaign = []recipe{
	{redisKeys, archiving, stallAll, storeLink},
	{sqlSQLite, postgresState | workers, killWorker, stateLink},
	{dagsterPostgres, archiving, stallAll, storeLink},
	{dagsterMySQL, 0, stallAll, storeLink},
	{jetStream, archiving, stallAll, storeLink},
	{mongoDB, archiving, stallAll, storeLink},
	{lakeFS, 0, stallAll, storeLink},
	{ducklakePostgres, 0, stallAll, storeLink},
	{bucketDirectory, paced | holding, kill, fileLink},
	{bucketS3, postgresState | workers, drop, temporalLink},
	{sqlPostgres, erasing, late, storeLink},
	{sqlMySQL, holding, killHold, storeLink},
	{dagsterSQLite, postgresState, stallOne, stateLink},
	{ducklakeS3, 0, drop, storeLink},
	{ducklakeSQLite, purging | archiving, fullStore, fileLink},
	{ducklakeDuckDB, purging, kill, fileLink},
	{jetStream, holding, restart, storeLink},
	{redisKeys, 0, restart, storeLink},
	{archivesMerge, archiving, kill, fileLink},
	{archivesHeld, archiving, fullArchive, fileLink},
	{archivesTrim, archiving, fullState, fileLink},
}

func drawRecipe(random *rand.Rand) recipe {
	r := recipe{target: pick(random, targets, func(t *target) int { return t.weight })}
	for _, trait := range allTraits {
		if random.IntN(100) < trait.percent {
			r.traits |= trait.traits
		}
	}
	if r.has(workers) {
		r.traits |= postgresState
	}
	if strings.HasPrefix(r.target.name, "archives-") {
		r.traits |= archiving
	}
	if !r.target.isLake {
		r.traits &^= purging
	}
	if !r.target.hasArchives || r.target.isLake && !r.has(purging) {
		r.traits &^= archiving
	}
	links := r.links()
	for {
		r.link = links[random.IntN(len(links))]
		r.fault = pick(random, allFaults, func(f *fault) int { return f.weight })
		isDear := r.fault == restart && r.link == storeLink && random.IntN(r.target.restartCost) > 0
		if r.fault.applies(r) && !isDear {
			return r
		}
	}
}

// links lists those that the trial has, the more telling ones twice.
func (r recipe) links() (links []link) {
	if r.target.restartCost > 0 {
		links = append(links, storeLink, storeLink)
	}
	if r.target.hasFiles || r.has(archiving|erasing) {
		links = append(links, fileLink)
	}
	if r.has(postgresState) {
		links = append(links, stateLink, stateLink)
	}
	if r.has(workers) {
		links = append(links, temporalLink, temporalLink)
	}
	return links
}

func pick[T any](random *rand.Rand, among []T, weight func(T) int) T {
	var lots []T
	for _, one := range among {
		lots = append(lots, slices.Repeat([]T{one}, weight(one))...)
	}
	return lots[random.IntN(len(lots))]
}
