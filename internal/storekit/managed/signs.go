package managed

import (
	"cmp"
	"path"
	"regexp"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
)

// HoldsFolder has the hold markers of a bucket store, directly under its root.
const HoldsFolder = ".keeptil-holds/"

// sign is a folder which shows that its parent, with all that is under it, has bookkeeping of its own.
type sign struct {
	folder string
	owner  retention.KeeperKind
	// file, if set, must match a name in the folder, since the folder's own name is a common one.
	file *regexp.Regexp
}

var signs = []sign{
	{folder: "_delta_log/", owner: "Delta table"},
	{folder: ".hoodie/", owner: "Hudi table"},
	{folder: "metadata/", owner: "Iceberg table", file: regexp.MustCompile(`^(v\d+|\d+-[0-9a-f-]+)(\.gz)?\.metadata\.json(\.gz)?$|^snap-[^/]+\.avro$|^version-hint\.text$`)},
	{folder: "_lakefs/", owner: "lakeFS namespace"},
	{folder: HoldsFolder, owner: "legal hold on the store in"},
}

// shownBy reports whether a key, relative to some folder, is this sign of that folder.
func (s sign) shownBy(key string) bool {
	name, inFolder := strings.CutPrefix(key, s.folder)
	return inFolder && (s.file == nil || s.file.MatchString(name))
}

func keeperOf(owner retention.KeeperKind, folder string) retention.Keeper {
	return retention.Keeper{Kind: owner, Name: cmp.Or(folder, "/")}
}

var (
	duckLakeFile   = regexp.MustCompile(`(^|/)ducklake-[^/]+\.(parquet|puffin)$|\.ducklake(\.wal)?$|\.ducklake\.files/`)
	archiveSegment = regexp.MustCompile(`/\d{4}-\d\d-\d\d/\d{8}T\d{6}\.\d{6}Z-[a-z2-7]{8}\.(jsonl\.zst|manifest\.json)`)
)

// ownerByName knows the files that tell by their own names what they belong to. A DuckLake leaves no other sign beside its data.
func ownerByName(key string) (retention.Keeper, bool) {
	folder, _ := path.Split(key)
	switch {
	case strings.Contains(key, "ducklake") && duckLakeFile.MatchString(key):
		return keeperOf("DuckLake", folder), true
	case strings.Contains(key, "Z-") && archiveSegment.MatchString(key):
		return keeperOf("archive", folder), true
	case strings.HasPrefix(key, ".keeptil/") || strings.Contains(key, "/.keeptil/"):
		return retention.Keeper{Kind: "keeptil's", Name: "state"}, true
	}
	return retention.Keeper{}, false
}

// Doubts turns a file's owners into what keeps it from an erasure. They leave out the folder, whose name may be the person's.
func Doubts(owners []retention.Keeper) (doubts []retention.Keeper) {
	for _, owner := range owners {
		if owner.Kind != retention.ByDoubt {
			owner = retention.Doubt("the bookkeeping of what it is a part of (" + string(owner.Kind) + "), from which keeptil deletes no single file")
		}
		doubts = append(doubts, owner)
	}
	return doubts
}
