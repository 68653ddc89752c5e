package ducklake

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/storekit"
)

// LakeID is a short name for another lake, by which a user tells keeptil to do without it.
type LakeID string

func lakeID(location string) LakeID {
	sum := sha256.Sum256([]byte(location))
	return LakeID(fmt.Sprintf("lake-%x", sum[:4]))
}

var lakeIDForm = regexp.MustCompile(`^lake-[0-9a-f]{8}$`)

// UnmarshalText implements encoding.TextUnmarshaler.
func (id *LakeID) UnmarshalText(text []byte) error {
	if !lakeIDForm.Match(text) {
		return errors.New("not a lake's id, such as lake-0a1b2c3d; a plan gives it in the reason why a file is blocked")
	}
	*id = LakeID(text)
	return nil
}

// lakeMemoPrefix starts a memo for each lake that this state has worked on, and each data path that it had.
const lakeMemoPrefix = "lake/"

// lakeMemo is enough to read a lake that is not in the policy, or else to know where its files are.
type lakeMemo struct {
	ID    LakeID `json:"id"`
	Store string `json:"store"`
	// Catalog is the address. It lacks the credentials if they had a secret, and then NeedsSecret is set.
	Catalog     string              `json:"catalog"`
	NeedsSecret bool                `json:"needs_secret,omitempty"`
	Schema      string              `json:"schema,omitempty"`
	Fingerprint catalog.Fingerprint `json:"fingerprint"`
	// Base is where its relative paths start.
	Base       string   `json:"base"`
	DataPath   string   `json:"data_path"`
	OwnedPaths []string `json:"owned_paths,omitempty"`
}

// remember tells the state's other lakes of this one, and forgets those that are to be ignored. Every stage calls it before it acts.
func (l *Lake) remember(ctx context.Context, run retention.Run) error {
	hasDataPath := l.storage.rootErr == nil
	if l.remembered || !hasDataPath {
		return nil
	}
	known, err := storekit.LoadJSON[lakeMemo](ctx, run.KindMemos, lakeMemoPrefix)
	if err != nil {
		return err
	}
	memo := lakeMemo{
		ID: lakeID(l.config.Location()), Store: run.Store, Catalog: l.config.Catalog.WithoutSecrets(), NeedsSecret: len(l.config.Catalog.Secrets()) > 0,
		Schema: l.config.MetadataSchema, Base: l.storage.base, DataPath: l.storage.root.String(), OwnedPaths: l.config.OwnedPaths,
	}
	memo.Fingerprint, err = catalog.Get(ctx, l.catalog, catalog.Tx.Fingerprint)
	if err != nil {
		return err
	}
	changes := map[string]string{}
	for key, other := range known {
		if slices.Contains(l.config.IgnoreLakes, other.ID) {
			changes[lakeMemoPrefix+key] = ""
		}
	}
	// The data path is in the key, so that a run with a wrong one does not make us forget the right one.
	changes[lakeMemoPrefix+string(memo.ID)+"/"+string(lakeID(memo.DataPath))] = string(storekit.Encode(memo))
	err = run.KindMemos.Save(ctx, changes)
	l.remembered = err == nil
	return err
}

// listOtherLakes finds the lakes that keeptil knows of, without contacting them: the policy's, those
// in the same database, and those that this state has worked on.
func (l *Lake) listOtherLakes(ctx context.Context, run retention.Run) (lakes []*otherLake, err error) {
	memos, err := storekit.LoadJSON[lakeMemo](ctx, run.KindMemos, lakeMemoPrefix)
	if err != nil {
		return nil, err
	}
	siblings, err := l.catalog.Siblings(ctx)
	if err != nil {
		return nil, err
	}
	for _, peer := range l.peers {
		config, _ := peer.Config.(*Config)
		if config == nil && peer.Name != run.Store {
			lakes = append(lakes, &otherLake{id: lakeID(peer.Name), name: "store " + peer.Name, store: peer.Name})
		} else if config != nil {
			lakes = append(lakes, newOtherLake(config, "store "+peer.Name))
		}
	}
	for _, schema := range siblings {
		config := &Config{Catalog: l.config.Catalog, MetadataSchema: schema}
		if !slices.ContainsFunc(lakes, func(o *otherLake) bool { return o.id == lakeID(config.Location()) }) {
			lakes = append(lakes, newOtherLake(config, "the lake in schema "+schema))
		}
	}
	listed := len(lakes)
	for _, key := range slices.Sorted(maps.Keys(memos)) {
		memo := memos[key]
		at := slices.IndexFunc(lakes[:listed], func(o *otherLake) bool { return o.id == memo.ID || o.config == nil && o.store == memo.Store })
		if at >= 0 {
			lakes[at].recall(memo)
		} else {
			lakes = append(lakes, rememberedLake(memo))
		}
	}
	self := lakeID(l.config.Location())
	return slices.DeleteFunc(lakes, func(o *otherLake) bool { return o.id == self }), nil
}

func newOtherLake(config *Config, name string) *otherLake {
	// Without its job, a bad option of the lake's cannot keep us from reading it.
	bare := *config
	bare.Job = Job{}
	lake := &otherLake{id: lakeID(config.Location()), name: name, config: &bare}
	if config.DataPath != "" {
		lake.addPlaces(config.DataPath, config.OwnedPaths)
	}
	return lake
}

func rememberedLake(memo lakeMemo) *otherLake {
	config := &Config{MetadataSchema: memo.Schema, DataPath: memo.DataPath, OwnedPaths: memo.OwnedPaths}
	_ = config.Catalog.UnmarshalText([]byte(memo.Catalog)) // an address that is refused leaves a lake that cannot be read
	lake := &otherLake{id: memo.ID, name: "the lake at " + config.Location(), config: config, base: memo.Base, lacksSecret: memo.NeedsSecret}
	lake.recall(memo)
	return lake
}

func (o *otherLake) recall(memo lakeMemo) {
	o.lastSeen = memo.Fingerprint
	o.addPlaces(memo.DataPath, memo.OwnedPaths)
}

func (o *otherLake) addPlaces(dataPath string, owned []string) {
	o.places = storekit.Union(o.places, storekit.Map(append([]string{dataPath}, owned...), canonicalFolder)...)
}

// canonicalFolder reads an address that was a place before.
func canonicalFolder(address string) blob.Place {
	return newStorage("", address, "/", blob.Options{}).root
}
