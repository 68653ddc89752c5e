package policy

import (
	"context"
	"path/filepath"
	"strings"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
)

// FootprintsBeside tells a store where keeptil, the archives and the other stores keep files.
func (p *Policy) FootprintsBeside(own Store) retention.Footprints {
	return func(ctx context.Context, ask bool) []retention.Footprint {
		all := p.ownFootprints()
		for _, archive := range p.Archives {
			owner := retention.Keeper{Kind: "archive", Name: archive.Name}
			if archive.Place != (blob.Place{}) {
				all = append(all, retention.Footprint{Owner: owner, Address: archive.Place.String()})
			}
			if archive.IdentityFile != "" {
				all = append(all, retention.Footprint{Owner: owner, Address: archive.IdentityFile})
			}
		}
		_, isInPolicy := p.Store(own.Name)
		for _, store := range p.Stores {
			isRenamed := !isInPolicy && store.Kind == own.Kind && store.Config.Location() == own.Config.Location()
			if store.Name != own.Name && !isRenamed {
				all = append(all, store.footprints(ctx, ask)...)
			}
		}
		return all
	}
}

// ownFootprints names the state's files one by one, since its folder may be one that has the user's files too.
func (p *Policy) ownFootprints() (all []retention.Footprint) {
	add := func(what, path string) {
		if filepath.IsAbs(path) {
			all = append(all, retention.Footprint{Owner: retention.Keeper{Kind: "keeptil's", Name: what}, Address: path})
		}
	}
	add("state", p.State)
	add("saved plans", filepath.Join(filepath.Dir(p.State), "plans"))
	add("signing key", filepath.Join(filepath.Dir(p.State), "audit.key"))
	add("signing key", p.Audit.SigningKey.Reveal())
	if p.Engine.PlansAt != (blob.Place{}) {
		all = append(all, retention.Footprint{Owner: retention.Keeper{Kind: "keeptil's", Name: "scratch space"}, Address: p.Engine.PlansAt.String()})
	}
	if p.File != "" {
		add("policy", filepath.Join(p.source.Dir, filepath.Base(p.File)))
	}
	return all
}

func (s Store) footprints(ctx context.Context, ask bool) (all []retention.Footprint) {
	path := strings.TrimPrefix(s.Config.Location(), "sqlite:")
	switch {
	case s.findFootprints != nil:
		all = s.findFootprints(ctx, s.Config, ask && len(s.Unset) == 0)
	case filepath.IsAbs(path):
		all = []retention.Footprint{{Address: path}}
	}
	for i := range all {
		all[i].Owner = retention.Keeper{Kind: "store", Name: s.Name}
		if all[i].Address == "" {
			all[i].Owner = retention.Doubt("store " + s.Name + ", which could not be asked where its files are")
		}
	}
	return all
}
