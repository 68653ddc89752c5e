package bucket

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/draft"
	"github.com/keeptil/keeptil/internal/storekit/personal"
)

// init looks at this many of the entries directly under a folder, and guesses for this many folders.
const (
	sampledEntries = 1000
	draftedFolders = 10
)

var (
	bucketURL = regexp.MustCompile(`(?i)^(s3[an]?|r2|gs|gcs|az|azblob|azure|abfss?|file)://`)
	// These match the words of a folder's name.
	backups = regexp.MustCompile(`dump|backup|^db$`)
	passing = regexp.MustCompile(`(^|_)(tmp|temp|scratch|cache|export|report)s?$`)
)

func discover(ctx context.Context, address string, at config.Environment) ([]config.Draft, error) {
	if !bucketURL.MatchString(address) && !isFolder(address) {
		return nil, nil
	}
	root, err := blob.LocateFolder(address, at.Dir)
	if err != nil {
		return nil, retention.UsageError{Err: err}
	}
	s, err := (&Config{root: root}).open(ctx, retention.Access{})
	if err != nil {
		return nil, err
	}
	defer s.Close()
	var w draft.Writer
	w.Key("url", root.String())
	folders, err := s.foldersIn(ctx, s.folder.Key)
	if err == nil {
		err = s.guessRules(ctx, &w, folders)
	}
	if err != nil {
		return nil, err
	}
	first := w.Finish(objectsStage)
	first.Name = "files"
	if !root.IsLocal() {
		first.Text += config.Guess + "versions: {older_than: 30d}\n"
	}
	if root.Scheme == "s3" {
		first.Text += config.Guess + "uploads: {older_than: 7d}\n"
	}
	first.Text += personal.DraftFolderMatches(storekit.Map(folders, s.nameOf))
	return []config.Draft{first}, nil
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return filepath.IsAbs(path) && err == nil && info.IsDir()
}

func (s *store) foldersIn(ctx context.Context, parent string) (folders []string, err error) {
	entries := 0
	_, err = storekit.EndedEarly(blob.Level(ctx, s.bucket, parent, func(entry blob.Object) error {
		if strings.HasSuffix(entry.Key, "/") && !strings.HasPrefix(entry.Key, parent+".") {
			folders = append(folders, entry.Key)
		}
		entries++
		if entries == sampledEntries {
			return retention.ErrEnough
		}
		return nil
	}))
	return folders, err
}

// guessRules drafts a rule for each folder, or one for everything where there is no folder.
func (s *store) guessRules(ctx context.Context, w *draft.Writer, folders []string) error {
	if folders == nil {
		folders = []string{s.folder.Key}
	}
	guard := s.newGuard(ctx)
	for _, folder := range folders[:min(len(folders), draftedFolders)] {
		owners, err := guard.Sample(ctx, folder)
		if err != nil {
			return err
		}
		name := s.nameOf(folder)
		shown := cmp.Or(name, "this folder")
		d := draft.Dataset{Name: cmp.Or(name, filepath.Base(s.folder.String()))}
		keys := fmt.Sprintf("match: %s, older_than: 90d", config.Quote(retention.EscapeGlob(name)+"*"))
		inner, err := s.foldersIn(ctx, folder)
		if err != nil {
			return err
		}
		isBackup := backups.MatchString(draft.Words(d.Name))
		switch {
		case owners != nil:
			w.Comment("No rule is guessed for %s, since no rule deletes from the %s.", shown, owners[0])
		case isBackup && inner != nil: // as with restic, WAL-G and pgBackRest
			w.Comment("No rule is guessed for %s, since a backup that has folders may need its old files.", shown)
		case isBackup:
			w.Guess(cmp.Or(name, "all"), keys+", keep_last: 3, keep_monthly: 12")
		case d.WhyLasting() == "" && (d.HoldsEvents() || passing.MatchString(draft.Words(d.Name))):
			w.Guess(cmp.Or(name, "all"), keys)
		default:
			w.Comment("No rule is guessed for %s, since its files may stay in use however old they are.", shown)
		}
	}
	return nil
}
