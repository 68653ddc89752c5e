package dagster

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/storekit/draft"
)

const (
	settingsFile = "dagster.yaml"
	draftName    = "pipelines"
)

// location is where an instance keeps its events, with the start of a draft that says so.
type location struct {
	url   config.URL
	home  string
	draft config.Draft
}

func atURL(url config.URL) location {
	return location{url: url, draft: draft.New(draftName, url, "DAGSTER_DB_URL").Finish("")}
}

func atHome(home string) location {
	return location{home: home, draft: config.Draft{Name: draftName, Text: "home: " + config.Quote(home) + "\n"}}
}

// locate follows the dagster.yaml of a DAGSTER_HOME, which may keep its events on a server or in another folder.
func locate(path string, at config.Environment) (location, error) {
	home := path
	if filepath.Base(path) == settingsFile {
		home = filepath.Dir(path)
	}
	if !isFolder(home) {
		return location{}, nil
	}
	file := filepath.Join(home, settingsFile)
	storage, err := readStorage(file)
	if err != nil || storage == nil {
		return atHome(home), err
	}
	address := pastedAddress{lookupEnv: at.LookupEnv, failf: func(path, format string, args ...any) {
		err = cmp.Or(err, fmt.Errorf("%s: %s: %s", file, path, fmt.Sprintf(format, args...)))
	}}
	var text string
	if storage.Key == "base_dir" {
		text = address.value(storage.Key, storage)
	} else {
		text = address.read(storage)
	}
	switch {
	case err != nil:
		return location{}, err
	case len(address.unset) > 0:
		return location{}, fmt.Errorf("%s needs these variables to be set: %s", file, strings.Join(address.unset, ", "))
	case storage.Key == "base_dir" && filepath.IsAbs(text):
		return atHome(text), nil
	case storage.Key == "base_dir":
		return atHome(filepath.Join(home, text)), nil
	}
	url, err := serverAt(text)
	if err == nil && url.IsZero() {
		err = errors.New("must be a server's URL, such as postgresql://USER:PASSWORD@HOST/DATABASE")
	}
	if err != nil {
		return location{}, fmt.Errorf("%s: %s: %w", file, storage.Key, err)
	}
	found := atURL(url)
	if len(address.variables) > 0 { // the policy then follows the same variables as Dagster
		found.draft = config.Draft{Name: draftName}
		found.draft.Text = storage.Key + ": " + spell(storage, &found.draft) + "\n"
	}
	return found, nil
}

// readStorage returns the key of a dagster.yaml that says where the event log is, or nil.
func readStorage(file string) (*config.Node, error) {
	text, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var document yaml.Node
	if yaml.Unmarshal(text, &document) != nil { // its error can quote a password
		return nil, fmt.Errorf("%s is not valid YAML", file)
	}
	if len(document.Content) == 0 {
		return nil, nil
	}
	const deepest = 6 // storage.postgres.postgres_db.params.NAME.env
	root := nodeOf(document.Content[0], deepest)
	storage := root.Child("storage")
	for _, settings := range []*config.Node{storage.Child("postgres"), storage.Child("mysql"), root.Child("event_log_storage").Child("config")} {
		for _, key := range addressKeys {
			if settings.Child(key) != nil {
				return settings.Child(key), nil
			}
		}
	}
	return storage.Child("sqlite").Child("base_dir"), nil
}

// nodeOf follows aliases and merge keys, down to a depth that also ends a loop of them. A list comes without its items.
func nodeOf(y *yaml.Node, depth int) *config.Node {
	if y.Kind == yaml.AliasNode {
		y = y.Alias
	}
	switch {
	case y.Kind == yaml.ScalarNode && y.ShortTag() == "!!null":
		return &config.Node{Shape: config.Empty}
	case y.Kind == yaml.ScalarNode:
		return &config.Node{Shape: config.Scalar, Text: y.Value}
	case y.Kind != yaml.MappingNode || depth == 0:
		return &config.Node{Shape: config.List}
	}
	n := &config.Node{Shape: config.Mapping}
	var merged []*config.Node
	for pair := range slices.Chunk(y.Content, 2) {
		child := nodeOf(pair[1], depth-1)
		child.Key = pair[0].Value
		if child.Key == "<<" {
			merged = append(merged, child.Children...)
		} else {
			n.Children = append(n.Children, child)
		}
	}
	for _, child := range merged {
		if n.Child(child.Key) == nil {
			n.Children = append(n.Children, child)
		}
	}
	return n
}

// spell writes a value for a draft. A password becomes a variable, which it adds to the draft's.
func spell(n *config.Node, first *config.Draft) string {
	if n.Shape == config.Mapping {
		var pairs []string
		for _, child := range n.Children {
			value := spell(child, first)
			pairs = append(pairs, config.Quote(child.Key)+": "+value)
		}
		return "{" + strings.Join(pairs, ", ") + "}"
	}
	if !strings.Contains(n.Key, "password") || n.Text == "" {
		return config.Quote(n.Text)
	}
	variable := "DAGSTER_DB_" + strings.ToUpper(n.Key)
	first.Variables = append(first.Variables, variable)
	return `"${` + variable + `}"`
}
