package mongodb

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/keeptil/keeptil/internal/retention"
)

// action is the server's name for something that a user may do.
type action string

const (
	insertAction action = "insert"
	updateAction action = "update"
	removeAction action = "remove"
)

// privilege is an entry of connectionStatus. An empty name stands for all, and a resource with no names is no collection.
type privilege struct {
	Resource struct {
		Database   *databaseName   `bson:"db"`
		Collection *collectionName `bson:"collection"`
		Cluster    bool            `bson:"cluster"`
		Any        bool            `bson:"anyResource"`
	} `bson:"resource"`
	Actions []action `bson:"actions"`
}

func (p privilege) has(a action) bool {
	return slices.Contains(p.Actions, a) || slices.Contains(p.Actions, "anyAction")
}

func (p privilege) covers(at place) bool {
	on := p.Resource
	if on.Database == nil || on.Collection == nil {
		return on.Any
	}
	return (*on.Database == "" || *on.Database == at.database) && (*on.Collection == "" || *on.Collection == at.collection)
}

// needs has the collections on which each action is needed.
type needs map[action][]place

func (n needs) add(at place, actions ...action) {
	for _, a := range actions {
		n[a] = addNew(n[a], at)
	}
}

// lacking names what the privileges do not grant, such as "remove on events and threads". It is empty if they grant all.
func (n needs) lacking(privileges []privilege, own databaseName) string {
	var parts []string
	for _, a := range slices.Sorted(maps.Keys(n)) {
		var names []string
		for _, at := range n[a] {
			if !slices.ContainsFunc(privileges, func(p privilege) bool { return p.has(a) && p.covers(at) }) {
				names = append(names, strings.TrimPrefix(at.String(), string(own)+"."))
			}
		}
		if len(names) > 0 {
			slices.Sort(names)
			parts = append(parts, fmt.Sprintf("%s on %s", a, english.WordSeries(names, "and")))
		}
	}
	return english.OxfordWordSeries(parts, "and")
}

// warnOfRights says where the server would refuse what apply writes.
func (s *store) warnOfRights(ctx context.Context, run retention.Run, catalog catalog) error {
	server, err := s.db.server(ctx)
	if err != nil || server.ferretDB { // FerretDB tells of no privileges
		return err
	}
	always, toPutBack, err := s.applyNeeds(ctx, run, deleter{server: server, catalog: catalog})
	if err != nil || len(always) == 0 {
		return err
	}
	switch {
	case server.readOnly:
		run.Warnf("rights", "`apply` will fail, since the server at %s is read-only. Point url at a server that takes writes.", s.URL)
	case server.notPrimary:
		run.Warnf("rights", "`apply` will fail, since the server at %s is not the primary. Take directConnection out of url, or point it at the primary.", s.URL)
	}
	privileges := s.db.privileges(ctx)
	lacking := always.lacking(privileges, s.Database)
	lackingToPutBack := toPutBack.lacking(privileges, s.Database)
	if len(privileges) == 0 || lacking+lackingToPutBack == "" || s.db.ignores(ctx, privileges) {
		return nil
	}
	if lacking != "" {
		run.Warnf("rights", "`apply` will fail, since this user lacks %s. Grant that with a role such as readWrite on database %s.", lacking, s.Database)
	}
	if lackingToPutBack != "" {
		run.Warnf("rights", "`apply` will fail to put back a conversation that changes as it is deleted, since this user lacks %s. Grant that with a role such as readWrite on database %s.",
			lackingToPutBack, s.Database)
	}
	return nil
}

// applyNeeds returns what apply writes in any case, and what it writes only to make a conversation whole again.
func (s *store) applyNeeds(ctx context.Context, run retention.Run, x deleter) (always, toPutBack needs, err error) {
	always, toPutBack = needs{}, needs{}
	own := func(name collectionName) place { return place{s.Database, name} }
	for _, r := range s.Rules {
		for _, name := range r.deletesFrom() {
			always.add(own(name), removeAction)
			if len(r.Children) > 0 {
				toPutBack.add(own(name), insertAction)
			}
		}
		if len(r.Children) > 0 && !x.canTransact(r.deletesFrom()...) {
			always.add(own(undoCollection), insertAction, removeAction)
		} else if len(r.Children) > 0 { // for a conversation that is too large for a transaction
			toPutBack.add(own(undoCollection), insertAction, removeAction)
		}
	}
	if run.Erasing.Len() > 0 {
		key := s.personalKey()
		for _, e := range key.entries {
			if e.deletes() {
				always.add(own(e.Collection), removeAction)
			} else {
				always.add(own(e.Collection), updateAction)
			}
		}
		for _, l := range linksTo(key.links, key.collections()) {
			if slices.Contains(always[removeAction], own(l.Parent)) {
				always.add(own(l.Child), removeAction)
			}
		}
	}
	if len(always) > 0 || run.Holds.Len() > 0 {
		always.add(own(metaCollection), insertAction, updateAction) // an upsert takes both
	}
	err = eachDecoded(ctx, s.db, copiesCollection, pastTheirTime(run), func(entry copyEntry) error {
		always.add(entry.place(), removeAction)
		always.add(own(copiesCollection), removeAction)
		return nil
	}, only("database", "collection"))
	return always, toPutBack, err
}

// privileges returns none where nobody has logged in, or the server does not tell.
func (d database) privileges(ctx context.Context) []privilege {
	var status struct {
		AuthInfo struct {
			Privileges []privilege `bson:"authenticatedUserPrivileges"`
		} `bson:"authInfo"`
	}
	command := append(doc("connectionStatus", 1), doc("showPrivileges", true)...)
	if err := d.RunCommand(ctx, command).Decode(&status); err != nil {
		return nil
	}
	return status.AuthInfo.Privileges
}

// ignores reports whether the server runs without access control. Users can log in even then, and it lists their
// privileges as ever. So this asks for the server's options, which only reads, as a user who has no right to them.
func (d database) ignores(ctx context.Context, privileges []privilege) bool {
	const command = "getCmdLineOpts"
	if slices.ContainsFunc(privileges, func(p privilege) bool { return p.has(command) && (p.Resource.Cluster || p.Resource.Any) }) {
		return false
	}
	return d.sibling("admin").RunCommand(ctx, doc(command, 1)).Err() == nil
}
