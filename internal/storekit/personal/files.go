package personal

import (
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// This is for the kinds whose items are files.

const (
	// narrowedUpTo is the most patterns that are looked up one by one. Past that, one listing of their common folder is cheaper.
	narrowedUpTo  = 100
	largestExport = 16 << 20
	largestText   = 1 << 20
)

// Narrow says where the people's files can be: at some exact names, and under some folders. No two of them overlap.
func (ms Matches) Narrow(people retention.People) (names, folders []string) {
	for _, entry := range ms {
		patterns := entry.Match.Expand(people)
		if len(patterns) > narrowedUpTo {
			patterns = []string{entry.Match.Reach().String()}
		}
		for _, pattern := range patterns {
			glob, err := retention.ParseGlob(pattern)
			if err != nil { // the value is too long for a pattern
				glob = entry.Match.Reach()
			}
			folder, _ := path.Split(glob.Prefix())
			if glob.IsLiteral() {
				names = append(names, glob.Prefix())
			} else {
				folders = append(folders, folder)
			}
		}
	}
	var topmost []string
	isListed := func(name string) bool {
		return slices.ContainsFunc(topmost, func(folder string) bool { return strings.HasPrefix(name, folder) })
	}
	for _, folder := range slices.Sorted(slices.Values(folders)) {
		if !isListed(folder) {
			topmost = append(topmost, folder)
		}
	}
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), isListed), topmost
}

// File is a file as a person's export has it.
type File struct {
	Name     retention.ID    `json:"name"`
	Version  string          `json:"version,omitempty"`
	Modified time.Time       `json:"modified,omitzero"`
	Size     int64           `json:"size"`
	Content  retention.Bytes `json:"content,omitempty"`
	// LeftOut says why there is no Content.
	LeftOut string `json:"content_left_out,omitempty"`
}

// Opener reads a file. It is nil for one whose content is out of reach.
type Opener = func() (io.ReadCloser, error)

// read gives nothing for a file that has gone since it was listed.
func read(open Opener, most int64) ([]byte, error) {
	content, err := open()
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer content.Close()
	return io.ReadAll(io.LimitReader(content, most))
}

// Export gives a Hit's Data.
func (f File) Export(open Opener) (_ json.RawMessage, err error) {
	switch {
	case open == nil:
		f.LeftOut = "it is not the current file"
	case f.Size > largestExport:
		f.LeftOut = "it is over 16 MiB"
	default:
		f.Content, err = read(open, largestExport)
	}
	return storekit.Encode(f), err
}

var textEndings = []string{".txt", ".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".log", ".md", ".sql", ".xml", ".html", ".yaml", ".yml", ".eml"}

// UnreadFiles is what Mention does not read, for Method.NotObserved.
const UnreadFiles = "the content of files that are over 1 MiB, or are not named as plain text"

// Mention returns the place in which the file mentions one of the people, if it does.
func (f File) Mention(people retention.People, open Opener) (place string, err error) {
	name := string(f.Name)
	where := "in the top folder"
	if top, _, inFolder := strings.Cut(name, "/"); inFolder {
		where = "under " + people.Redact(top) + "/"
	}
	if people.MentionedIn(name) {
		return "names " + where, nil
	}
	if open == nil || f.Size > largestText || !slices.Contains(textEndings, strings.ToLower(path.Ext(name))) {
		return "", nil
	}
	text, err := read(open, largestText)
	if people.MentionedIn(string(text)) {
		return "files " + where, err
	}
	return "", err
}

var (
	foldersOfPeople = regexp.MustCompile(`(?i)(^|/)(users?|customers?|accounts?|uploads?|profiles?|tenants?)/$`)
	filesOfPeople   = regexp.MustCompile(`(?i)(^|/)avatars?/$`)
)

// DraftFolderMatches is DraftMatches for those of some folders whose names suggest that they have people's files.
func DraftFolderMatches(folders []string) string {
	var patterns []string
	for _, folder := range folders {
		switch {
		case filesOfPeople.MatchString(folder):
			patterns = append(patterns, retention.EscapeGlob(folder)+"{user}.*")
		case foldersOfPeople.MatchString(folder):
			patterns = append(patterns, retention.EscapeGlob(folder)+"{user}/*")
		}
	}
	return DraftMatches(patterns)
}
