// Package policy reads the policy file, and hands each store's section to its kind.
package policy

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
)

// MaxBytes is the size of the largest policy file.
const MaxBytes = 1 << 20

const (
	defaultState     = ".keeptil/state.db"
	defaultKeepItems = 90 * retention.Day
)

// Policy is a policy file without problems, apart from variables that only some stores need.
type Policy struct {
	// File is the path as it was given; empty for the Default policy.
	File string
	// Hash is the SHA-256 of the file's bytes.
	Hash string
	// State is the absolute path of the state file. With a StateURL it is not used, and is where the default one would be.
	State       string
	StateURL    config.URL
	Schedule    Schedule
	Audit       Audit
	Engine      Engine
	Erasure     Erasure
	Archives    []Archive
	Stores      []Store
	Obligations []Obligation
	Serve       Serve
	Secrets     config.Scrubber

	// The rest is what it takes to make a Snapshot, and to read one.
	tree   *config.Node
	source config.Source
	kinds  []config.Kind
}

// Audit holds the audit log's settings.
type Audit struct {
	// SigningKey is a key in PEM form, or the absolute path of one.
	SigningKey config.Secret      `json:"signing_key"`
	KeepItems  retention.Duration `json:"keep_items"`
}

type document struct {
	Version     int          `json:"version" policy:"required"`
	State       string       `json:"state"`
	Schedule    Schedule     `json:"schedule"`
	Audit       Audit        `json:"audit"`
	Engine      Engine       `json:"engine"`
	Erasure     Erasure      `json:"erasure"`
	Archives    *config.Node `json:"archives"`
	Stores      *config.Node `json:"stores" policy:"required"`
	Obligations []Obligation `json:"obligations"`
	Serve       *config.Node `json:"serve"`
}

// Default is the policy of a command that runs in dir with no policy file.
func Default(dir string) *Policy {
	return &Policy{State: filepath.Join(dir, defaultState), Audit: Audit{KeepItems: retention.Span(defaultKeepItems)}, Engine: defaultEngine(), Erasure: defaultErasure()}
}

// Load reads a policy file. A bad one gives config.Problems, and a missing one wraps fs.ErrNotExist.
func Load(file string, kinds []config.Kind, lookupEnv func(string) (string, bool)) (*Policy, error) {
	dir, err := filepath.Abs(filepath.Dir(file))
	if err != nil {
		return nil, err
	}
	f, err := os.Open(file)
	if err != nil {
		return nil, retention.Usagef("read the policy: %w", err)
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, MaxBytes+1))
	if err != nil {
		return nil, retention.Usagef("read the policy: %w", err)
	}
	return Parse(config.Source{File: file, Dir: dir, LookupEnv: lookupEnv}, text, kinds)
}

// Parse reads a policy's text.
func Parse(source config.Source, text []byte, kinds []config.Kind) (*Policy, error) {
	if len(text) > MaxBytes {
		return nil, config.Problems{{File: source.File, Position: config.Position{Line: 1, Column: 1}, Message: "the policy is over 1 MiB"}}
	}
	tree, problems := parseTree(source, text)
	if tree == nil {
		return nil, problems
	}
	// Keys that start with x- are a place for anchors, as in Compose files.
	tree.Children = slices.DeleteFunc(tree.Children, func(n *config.Node) bool { return strings.HasPrefix(n.Key, "x-") })

	sum := sha256.Sum256(text)
	return read(source, tree, kinds, hex.EncodeToString(sum[:]), problems)
}

// read makes a policy of a tree, whose parsing had the given problems.
func read(source config.Source, tree *config.Node, kinds []config.Kind, hash string, problems config.Problems) (*Policy, error) {
	p := Default(source.Dir)
	p.tree = tree
	p.source = source
	p.kinds = kinds
	section := config.NewSection(source, "", tree)
	doc := document{State: p.State, Audit: p.Audit, Engine: p.Engine, Erasure: p.Erasure}
	config.Decode(section, &doc)
	if doc.Version != 1 {
		section.Failf("version", "this keeptil reads version 1, not %d", doc.Version)
	}
	p.readState(section, doc.State)
	p.readEngine(section, doc.Engine)
	for path, value := range map[string]string{"state": doc.State, "audit.signing_key": doc.Audit.SigningKey.Reveal()} {
		if strings.HasPrefix(value, "~") {
			section.Failf(path, "~ is not expanded; write ${HOME}")
		}
	}
	p.File = source.File
	p.Hash = hash
	p.Schedule = doc.Schedule
	p.Audit = doc.Audit
	p.Erasure = doc.Erasure
	p.Obligations = doc.Obligations
	key := p.Audit.SigningKey.Reveal()
	if key != "" && !strings.Contains(key, "-----BEGIN") {
		p.Audit.SigningKey = config.Secret(section.Abs(key))
	}
	problems = append(problems, p.readArchives(section, doc.Archives)...)
	problems = append(problems, p.readStores(section, doc.Stores, kinds)...)
	problems = append(problems, p.readServe(source, doc.Serve)...)
	p.checkErasure(section)
	checkObligations(section, p.Obligations, p.Stores)
	p.Secrets = append(p.Secrets, section.Secrets...)

	problems = slices.Concat(problems, section.Problems, section.Unset)
	if len(problems) == 0 {
		return p, nil
	}
	all := slices.Concat(problems, p.Unset()).Sorted()
	if len(problems) > len(section.Unset) || slices.ContainsFunc(section.Unset, bearsOnArithmetic) {
		return nil, all
	}
	return nil, IncompleteError{Problems: all, Policy: p}
}

// IncompleteError is for a policy that only lacks the variables for its state and keys. It still does for arithmetic.
type IncompleteError struct {
	config.Problems
	Policy *Policy
}

func (e IncompleteError) Unwrap() error { return e.Problems }

func bearsOnArithmetic(unset config.Problem) bool {
	key, _, _ := strings.Cut(unset.Key, ".")
	return slices.Contains([]string{"schedule", "obligations", "stores", "archives"}, key)
}

// Settings has the values that bear on retention, by their keys and without secrets.
func (p *Policy) Settings() map[string]string {
	all := map[string]string{"schedule": p.Schedule.String()}
	for _, archive := range p.Archives {
		for key, value := range archive.settings {
			all["archives."+archive.Name+"."+key] = value
		}
	}
	for _, store := range p.Stores {
		for key, value := range store.Settings {
			all["stores."+store.Name+"."+key] = value
		}
	}
	maps.DeleteFunc(all, func(_, value string) bool { return value == "" })
	return all
}

func (p *Policy) readStores(section *config.Section, stores *config.Node, kinds []config.Kind) config.Problems {
	if stores == nil {
		return nil
	}
	if stores.Shape != config.Mapping || len(stores.Children) == 0 {
		section.Failf("stores", "expected at least one store, each under its own name")
		return nil
	}
	var problems config.Problems
	for _, node := range stores.Children {
		store, found := p.readStore(section.Source, node, kinds)
		if store.ScheduleKey == "" {
			store.Schedule = p.Schedule
			store.ScheduleKey = "schedule"
		}
		problems = append(problems, p.linkArchives(&store, found.Archives)...)
		p.Stores = append(p.Stores, store)
		p.Secrets = append(p.Secrets, found.Secrets...)
		problems = append(problems, found.Problems...)
	}
	return problems
}

// Unset returns every variable that is not set, whether or not a command needs it.
func (p *Policy) Unset() config.Problems {
	problems := slices.Concat(unset(p.Stores), p.Serve.Unset)
	for _, archive := range p.Archives {
		problems = append(problems, archive.Unset...)
	}
	return problems.Sorted()
}

func unset(stores []Store) config.Problems {
	var problems config.Problems
	for _, store := range stores {
		problems = append(problems, store.Unset...)
	}
	return problems
}

// Store finds a store by its name.
func (p *Policy) Store(name string) (Store, bool) {
	i := slices.IndexFunc(p.Stores, func(s Store) bool { return s.Name == name })
	if i < 0 {
		return Store{}, false
	}
	return p.Stores[i], true
}

// Select returns the named stores in the policy's order, or all when none is named.
// It fails if one of them needs a variable that is not set.
func (p *Policy) Select(names ...string) ([]Store, error) {
	var known []string
	var chosen []Store
	for _, store := range p.Stores {
		known = append(known, store.Name)
		if len(names) == 0 || slices.Contains(names, store.Name) {
			chosen = append(chosen, store)
		}
	}
	for _, name := range names {
		if !slices.Contains(known, name) {
			return nil, retention.UsageError{Err: fmt.Errorf("%s has no store named %q%s", p.File, name, retention.Suggest(name, known))}
		}
	}
	problems := unset(chosen)
	if len(problems) > 0 {
		return nil, problems.Sorted()
	}
	return chosen, nil
}
