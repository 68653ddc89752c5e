package lakefs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/spill"
	"github.com/keeptil/keeptil/internal/storekit/sweep"
)

// place is the memo of a repository's storage namespace, which is its key.
// lakeFS leaves the files of a deleted repository where they are, and then nothing else tells of them.
type place struct {
	Repository string `json:"repository"`
	// Store ran on it last. It is empty where only a verb has.
	Store string `json:"store,omitempty"`
	// Rules are all that have covered it.
	Rules []string `json:"rules,omitempty"`
	// Route is how gc reached its files.
	Route string `json:"route,omitempty"`
	// Deleted is when a run first missed it on the server.
	Deleted time.Time `json:"deleted,omitzero"`

	namespace string
	// onServer is set for a repository that has only left the policy.
	onServer bool
}

// rulesIn lists the rules that cover a repository today.
func (c *Config) rulesIn(repository string) []string {
	return slices.DeleteFunc(c.RuleNames(), func(name string) bool { return name == restoreStage || !c.rule(name).covers(repository) })
}

// Diagnose checks the rights that apply needs, and remembers the repositories' namespaces. Of those that have departed, it forgets the empty ones and warns of the rest.
func (s *store) Diagnose(ctx context.Context, run retention.Run) error {
	s.warnOfRights(ctx, run)
	known, err := storekit.LoadMemoTable[place](ctx, run.Places, "")
	if err != nil {
		return err
	}
	for _, r := range s.selected {
		known.Rows[r.Namespace] = s.placeOf(run, r, known.Rows[r.Namespace])
	}
	for _, p := range s.departedAmong(run, known.Rows) {
		if !p.onServer {
			p.Deleted = cmp.Or(p.Deleted, run.Now)
		}
		known.Rows[p.namespace] = p
		files := 0
		err := s.eachFileIn(ctx, p, func(blob.Object) { files++ })
		retire := fmt.Sprintf("`keeptil store retire %s %s --reason TEXT`", run.Store, p.namespace)
		switch {
		case err != nil:
			run.Warnf("departed_repository", "`prove` will give no verdict, since %v. Make that storage readable, or run %s.", err, retire)
		case files > 0:
			run.Warnf("departed_repository", "Repository %s %s, and no rule will delete its %s under %s. Either %s, or run %s.",
				p.Repository, p.fate(), storekit.Counted(files, "file"), p.namespace, p.remedy(), retire)
		default:
			delete(known.Rows, p.namespace)
		}
	}
	return errors.Join(known.Save(ctx), forgetOldDeletions(ctx, run))
}

// placeOf brings the memo of a selected repository up to date.
func (s *store) placeOf(run retention.Run, r *repository, before place) place {
	p := place{Repository: r.Name, Store: before.Store, Rules: storekit.Union(before.Rules, s.config.rulesIn(r.Name)...), Route: before.Route}
	if !s.config.forVerb {
		p.Store = run.Store
	}
	if s.config.collects(r) {
		p.Route = s.config.Storage.route(r.Namespace)
	}
	return p
}

// route changes with the settings that lead to a namespace.
func (s Storage) route(namespace string) string {
	folder, _ := s.locate(namespace) // one that cannot be located cannot be listed either
	return folder.String() + " " + s.S3Endpoint.String()
}

func (p place) fate() string {
	if p.onServer {
		return "has left the policy"
	}
	return "is no longer on the server"
}

func (p place) remedy() string {
	if p.onServer {
		return "put it back"
	}
	return "delete them"
}

func (s *store) departedPlaces(ctx context.Context, run retention.Run) ([]place, error) {
	known, err := storekit.LoadJSON[place](ctx, run.Places, "")
	return s.departedAmong(run, known), err
}

// departedAmong returns the remembered namespaces that this store answers for, and that none of its repositories has now.
func (s *store) departedAmong(run retention.Run, known map[string]place) (departed []place) {
	if s.config.forVerb { // it has left out the policy's other repositories
		return nil
	}
	for _, namespace := range slices.Sorted(maps.Keys(known)) {
		hasIt := func(r *repository) bool { return r.Namespace == namespace }
		p := known[namespace]
		p.namespace = namespace
		p.onServer = slices.ContainsFunc(s.all, hasIt)
		if !slices.ContainsFunc(s.selected, hasIt) && s.answersFor(run, p) {
			departed = append(departed, p)
		}
	}
	return departed
}

// answersFor tells this store's places from those of another on the same server, with which it shares its memos.
func (s *store) answersFor(run retention.Run, p place) bool {
	if s.config.Repositories.Match(p.Repository) {
		return true
	}
	for _, peer := range s.references.peers {
		other, isSet := peer.Config.(*Config)
		if !isSet || peer.Name == run.Store {
			continue
		}
		ranOnIt := peer.Name == p.Store
		selectsIt := other.Repositories.Match(p.Repository)
		if ranOnIt && selectsIt || other.Location() == s.config.Location() && (ranOnIt || selectsIt) {
			return false
		}
	}
	return p.Store != ""
}

// inspectPlace reports a departed repository's files. Their paths are not known, so each counts under every rule that it may have had.
func (in *inspection) inspectPlace(ctx context.Context, p place) error {
	f := retention.Finding{
		Rules: storekit.Union(p.Rules, append(in.config.rulesIn(p.Repository), "")...), Standing: retention.Unreferenced, Part: true,
		Keepers: []retention.Keeper{retention.Doubt(fmt.Sprintf("the storage of repository %q, which %s (no rule deletes its files under %q; %s, or run `keeptil store retire`)",
			p.Repository, p.fate(), p.namespace, p.remedy()))},
	}
	query := in.query
	switch {
	case query.ForHolds(), query.Deadline != nil && !f.Under(query.Deadline.Rule):
		return nil
	case query.Name != "" && (in.item.repository != p.Repository || in.item.file == ""):
		return nil
	}
	return in.eachFileIn(ctx, p, func(file blob.Object) {
		written := sweep.Written(file)
		f.Names = fileNames(p.Repository, file.Key, written)
		f.Bytes = new(file.Size)
		f.Times = retention.Times{Created: written, LastActivity: written, Deleted: cmp.Or(p.Deleted, in.run.Now)}
		if p.onServer { // it may be in use, or have been deleted at any time since its upload
			f.Standing = retention.Live
			f.Times.Deleted = written
			f.MayBeYounger = []retention.Start{retention.FromDeleted}
		}
		in.report(f)
	})
}

// eachFileIn visits the files under a place's data/. It fails where it finds none and cannot be sure that there are none.
func (s *store) eachFileIn(ctx context.Context, p place, visit func(blob.Object)) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("repository %s %s, and it cannot be told what is left under %s: %w", p.Repository, p.fate(), p.namespace, err)
		}
	}()
	ns, err := s.config.Storage.open(ctx, p.namespace)
	if err != nil {
		return err
	}
	defer ns.close()
	files := &listing{namespace: ns}
	defer files.close()
	if err := files.addFolder(ctx, dataFolder); err != nil {
		return err
	}
	empty := true
	err = files.each(func(record spill.Record) error {
		empty = false
		visit(listedFile(record))
		return nil
	})
	if err != nil || !empty {
		return err
	}
	return s.requireTrulyEmpty(ctx, p, ns)
}

// requireTrulyEmpty keeps the wrong storage, a disk that is not mounted, and a bucket's old versions from passing for nothing.
func (s *store) requireTrulyEmpty(ctx context.Context, p place, ns *namespace) error {
	hasOld, err := ns.storage.HasOld(ctx, ns.at(dataFolder), func(string) bool { return true })
	if err != nil {
		return fmt.Errorf("the bucket may keep old versions: %w", err)
	}
	if hasOld {
		return errors.New("the bucket keeps old versions of its files")
	}
	hasCommits, err := ns.storage.HasAny(ctx, ns.at(metaFolder), func(blob.Object) bool { return true })
	if err == nil && !hasCommits && (p.Route != s.config.Storage.route(p.namespace) || ns.place.IsLocal() && !s.isMounted(ctx, ns.bucket)) {
		return fmt.Errorf("%s has no files, and nothing shows that it is the right storage", ns.place)
	}
	return err
}

// isMounted looks in the local blockstore for the file that lakeFS writes when it creates a repository.
// Any other file could have been written to the empty mount point since.
func (s *store) isMounted(ctx context.Context, disk blob.Bucket) bool {
	return slices.ContainsFunc(s.all, func(r *repository) bool {
		folder, err := s.config.Storage.locate(r.Namespace)
		if err != nil || !folder.IsLocal() {
			return false
		}
		found, _ := blob.StatAll(ctx, disk, []string{folder.Key + metaFolder + "dummy", folder.Key + "dummy"})
		return len(found) > 0
	})
}
