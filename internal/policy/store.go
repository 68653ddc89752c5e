package policy

import (
	"context"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
)

// Store is one entry under stores.
type Store struct {
	Name   string
	Kind   string
	Config retention.Config
	// Personal is nil for a store with no `personal` key.
	Personal *retention.Personal
	Limits   retention.Limits
	Rate     Rate
	// Schedule is its own, or else the policy's. ScheduleKey is the key that sets it.
	Schedule    Schedule
	ScheduleKey string
	// Rules are the names of those that the policy states. Config also has one for each part, such as a table, that only an obligation names.
	Rules []string
	// Archives are those that its rules name.
	Archives []string
	// HoldArchive takes the copies of its held items. It is empty where the policy has no archive.
	HoldArchive string
	// Settings are the values that the policy states for the store. A saved plan is refused when they change.
	Settings map[string]string
	// Unset are its missing variables. While there are any, Config must not be opened.
	Unset config.Problems

	// windows are the Settings that keep more the larger they are, and variables are those that the kind read by itself.
	windows   map[string]bool
	variables map[string]string
	wrap      func(retention.Store) retention.Store
	cover     func(retention.Config, string) []string

	findFootprints func(context.Context, retention.Config, bool) []retention.Footprint
}

// Open connects to the store.
func (s Store) Open(ctx context.Context, access retention.Access) (retention.Store, error) {
	if len(s.Unset) > 0 {
		return nil, s.Unset
	}
	store, err := s.Config.Open(ctx, access)
	if err != nil || s.wrap == nil {
		return store, err
	}
	return s.wrap(store), nil
}

// noHoldArchive turns a store's hold copies off, unless an archive has that name.
const noHoldArchive = "none"

// storeKeys are the keys that every kind has.
type storeKeys struct {
	Kind        string           `json:"kind" policy:"required"`
	Limits      retention.Limits `json:"limits"`
	Rate        Rate             `json:"rate"`
	Schedule    Schedule         `json:"schedule"`
	HoldArchive string           `json:"hold_archive"`
}

var commonKeys = []string{"kind", "limits", "rate", "schedule", "hold_archive"}

// readStore hands the store's section to its kind, without the keys that all kinds share.
func (p *Policy) readStore(source config.Source, node *config.Node, kinds []config.Kind) (Store, config.Results) {
	path := "stores." + node.Key
	common := *node
	own := *node
	common.Children = nil
	own.Children = nil
	for _, child := range node.Children {
		if node.Shape != config.Mapping || slices.Contains(commonKeys, child.Key) {
			common.Children = append(common.Children, child)
		} else {
			own.Children = append(own.Children, child)
		}
	}
	variables := map[string]string{}
	lookupEnv := source.LookupEnv
	source.LookupEnv = func(name string) (string, bool) {
		value, set := lookupEnv(name)
		if set {
			variables[name] = value
		}
		return value, set
	}
	section := config.NewSection(source, path, &common)
	if err := config.CheckName(node.Key); err != nil {
		section.Failf("", "%v", err)
	}
	var keys storeKeys
	config.Decode(section, &keys)
	store := Store{Name: node.Key, Kind: strings.ToLower(strings.TrimSpace(keys.Kind)), Limits: keys.Limits, Rate: keys.Rate}
	store.HoldArchive = strings.TrimSpace(keys.HoldArchive)
	if _, err := p.Archive(store.HoldArchive); store.HoldArchive != "" && store.HoldArchive != noHoldArchive && err != nil {
		section.Failf("hold_archive", "%v", err)
	}
	if section.Has("schedule") {
		store.Schedule = keys.Schedule
		store.ScheduleKey = path + ".schedule"
	}

	var known []string
	for _, kind := range kinds {
		known = append(known, kind.Name)
		if kind.Name == store.Kind {
			store.Config = kind.Parse(section.Reading(&own, commonKeys))
			store.Rules = store.Config.RuleNames()
			store.wrap = kind.Wrap
			store.cover = kind.Cover
			if kind.Personal != nil {
				store.Personal = kind.Personal(store.Config)
			}
			store.findFootprints = kind.Footprints
		}
	}
	if store.Personal != nil && slices.Contains(store.Config.RuleNames(), retention.ErasureRule) {
		section.Failf("", "has a rule named %s, which is the name of what `personal` does; give the rule another", retention.ErasureRule)
	}
	if store.Config == nil {
		section.Failf("kind", "unknown kind %q%s The kinds are %s", keys.Kind, retention.Suggest(keys.Kind, known), strings.Join(known, ", "))
		section.Problems = append(section.Problems, section.Unset...)
	}
	delete(section.Settings, "")
	delete(section.Settings, "rate")         // it changes when things go, not which
	delete(section.Settings, "hold_archive") // it deletes nothing
	section.Settings["kind"] = store.Kind
	store.Settings = section.Settings
	store.Unset = section.Unset
	store.windows = section.Windows
	store.variables = variables
	return store, *section.Results
}
