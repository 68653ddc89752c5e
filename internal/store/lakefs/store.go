package lakefs

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/managed"
	"github.com/keeptil/keeptil/internal/storekit/sweep"
)

type store struct {
	config *Config
	client *api.Client
	// all are the server's repositories, and selected those that the policy names.
	all, selected []*repository
	// checking is the repository of the batch that was checked last.
	checking   *repository
	references *references
	// storage is for old versions. All else opens a namespace of its own.
	storage sweep.Storage
	// explained is the last inspection of a name, so that Trace need not repeat it.
	explained *inspection
}

// repository is one repository during one plan or apply.
type repository struct {
	api.Repository
	periods periods
	// What this plan's earlier stages will unlink, for gc's forecast: by branch, the rules that clean it, and its deletion.
	cleaned  map[string][]*objectRule
	deleting map[string]bool
	// guards are by branch, and footprints are what they must avoid.
	guards     map[string]*managed.Guard
	footprints retention.Footprints
}

// key tells a repository from an earlier one of the same name.
func (r *repository) key() string { return fmt.Sprintf("%s:%d", r.Name, r.Created) }

// Open implements retention.Config.
func (c *Config) Open(ctx context.Context, access retention.Access) (retention.Store, error) {
	s := &store{config: c, client: c.connect(), storage: sweep.Storage{Options: c.Storage.Options}}
	s.references = &references{store: s, peers: access.Peers}
	if err := s.findRepositories(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	for _, r := range s.all {
		r.footprints = access.Footprints
	}
	return s, nil
}

func (c *Config) connect() *api.Client {
	return api.New(c.Location(), c.AccessKeyID.Reveal(), c.SecretAccessKey.Reveal())
}

func (s *store) findRepositories(ctx context.Context) error {
	all, err := s.client.Repositories(ctx)
	if err != nil {
		return err
	}
	var names []string
	for _, found := range all {
		r := &repository{Repository: found, periods: periods{policy: s.config.gc()}, cleaned: map[string][]*objectRule{}, deleting: map[string]bool{}}
		r.guards = map[string]*managed.Guard{}
		s.all = append(s.all, r)
		names = append(names, r.Name)
		if !s.config.Repositories.Match(r.Name) {
			continue
		}
		s.selected = append(s.selected, r)
		if s.config.GC != nil || s.config.Branches != nil {
			r.periods.own, err = r.GCRules(ctx)
		}
		if err != nil {
			return err
		}
	}
	for _, g := range s.config.Repositories {
		if g.IsLiteral() && !slices.Contains(names, g.Prefix()) {
			return fmt.Errorf("the server has no repository %q that this key can see%s", g.Prefix(), retention.Suggest(g.Prefix(), names))
		}
	}
	return nil
}

// Describe takes the whole server for the store, so that holds and memos outlast a change of `repositories`.
func (s *store) Describe(ctx context.Context) (retention.Description, error) {
	identity, err := s.client.InstallationID(ctx)
	if err != nil {
		return retention.Description{}, err
	}
	withheld := identity == "" // older servers can be told to keep it back
	if withheld && len(s.all) > 0 {
		identity = slices.MinFunc(s.all, func(a, b *repository) int {
			return cmp.Or(cmp.Compare(a.Created, b.Created), strings.Compare(a.Name, b.Name))
		}).key()
	}
	description := retention.Description{Identity: cmp.Or(identity, s.config.Location()), Unstable: withheld, Now: s.client.Now(), Resolved: map[string]string{}}
	for _, r := range s.selected {
		if s.config.collects(r) && s.config.GC.DefaultRetention == nil && r.periods.own != nil {
			description.Resolved["GC rules of "+r.Name] = describeRules(r.periods.own)
		}
	}
	return description, nil
}

func (s *store) Stages() []retention.Stage {
	return []retention.Stage{erasedFiles{s}, erasedPaths{s}, objects{s}, branches{s}, gc{s}, s.versionStage(), restoring{s}}
}

func (s *store) Close() error {
	s.client.Close()
	return errors.Join(s.references.close(), s.storage.Close())
}

// repositoryError ends the work on one repository. The others go on, and the run fails at its end.
type repositoryError struct{ error }

func (e repositoryError) Unwrap() error { return e.error }

func repositoryErrorf(format string, args ...any) error {
	return repositoryError{fmt.Errorf(format, args...)}
}

// contain turns a repositoryError into a note, so that the other repositories go on. It returns any other error.
func (r *repository) contain(run retention.Run, stage string, err error) error {
	if _, alone := errors.AsType[repositoryError](err); !alone {
		return err
	}
	run.Failf("repository_failed", "%s is stopped for repository %s: %v", stage, r.Name, err)
	return nil
}

// scanEach runs a stage's scan on each repository that can be changed.
func (s *store) scanEach(run retention.Run, stage string, scan func(*repository) error) error {
	if len(s.selected) == 0 {
		run.Warnf("no_repository", "No rule will do anything, since no repository matches %s. Correct repositories, or use a key that can see them.", storekit.Patterns(s.config.Repositories))
	}
	for _, r := range s.selected {
		if r.ReadOnly {
			s.reportReadOnly(run, r)
			continue
		}
		if err := r.contain(run, stage, scan(r)); err != nil {
			return fmt.Errorf("repository %s: %w", r.Name, err)
		}
	}
	return nil
}

// reportReadOnly fails the run only for a repository that was asked for by name.
func (s *store) reportReadOnly(run retention.Run, r *repository) {
	if storekit.SpellsOut(s.config.Repositories, r.Name) {
		run.Failf("read_only", "repository %s is read-only, so nothing in it is deleted; take it out of repositories", r.Name)
	} else {
		run.Warnf("read_only", "Nothing in repository %s will be deleted, since it is read-only. Narrow repositories to leave it out.", r.Name)
	}
}

// location is the Data of every batch: where its items are.
type location struct {
	Repository string `json:"repository"`
	Created    int64  `json:"created"`
	Branch     string `json:"branch,omitempty"`
	// Namespace and DumpFile are for gc; see namespace.dumpFile.
	Namespace string `json:"namespace,omitempty"`
	DumpFile  string `json:"witness,omitempty"`
}

func (r *repository) location(branch string) location {
	return location{Repository: r.Name, Created: r.Created, Branch: branch}
}

// locate returns a batch's repository; nil if that is gone, or another now has its name.
func (s *store) locate(batch retention.Batch) (*repository, location, error) {
	var at location
	if err := json.Unmarshal(batch.Data, &at); err != nil {
		return nil, at, fmt.Errorf("read the batch: %w", err)
	}
	r := storekit.First(s.all, func(r *repository) bool { return r.Name == at.Repository && r.Created == at.Created })
	return r, at, nil
}

// locateToChange is locate for a batch that is about to be acted on.
func (s *store) locateToChange(batch retention.Batch) (*repository, location, error) {
	r, at, err := s.locate(batch)
	if r != nil && r.ReadOnly {
		err = fmt.Errorf("repository %s is read-only, so nothing in it is deleted", r.Name)
	}
	s.checking = r
	return r, at, err
}

// Features implements retention.Store.
func (s *store) Features() retention.Features {
	return retention.Features{
		CheckHold: s.CheckHold,
		Enforce:   s.Enforce,
		Lift:      s.Lift,
		Bypass:    bypass,
		Markers:   s.Markers,
		Lifetimes: s.Lifetimes,
		Trace:     s.Trace,
		Find:      s.Find,
		FindText:  s.FindText,
		Diagnose:  s.Diagnose,
		Recover:   s.Recover,
		Spread:    &retention.Spread{Split: s.Split, ScanPart: s.ScanPart, Sharing: s.Sharing, OpenShare: s.OpenShare, Prepare: s.Prepare},
	}
}
