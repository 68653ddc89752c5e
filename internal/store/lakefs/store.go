package lakefs

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
)

type store struct {
	config *Config
	client *api.Client
	// all are the server's repositories, and selected those that the policy names.
	all, selected []*repository
	// inHand is the repository of the batch that was checked last.
	inHand     *repository
	references *references
}

// repository is one repository during one plan or apply.
type repository struct {
	api.Repository
	periods periods
	// What this plan's earlier stages will unlink, for gc's forecast: by branch, the rules that clean it, and its deletion.
	cleaned map[string][]*objectRule
	doomed  map[string]bool
}

// key tells a repository from an earlier one of the same name.
func (r *repository) key() string { return fmt.Sprintf("%s:%d", r.Name, r.Created) }

// Open implements retention.Config.
func (c *Config) Open(ctx context.Context, access retention.Access) (retention.Store, error) {
	s := &store{config: c, client: c.connect()}
	s.references = &references{store: s, peers: access.Peers}
	if err := s.findRepositories(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (c *Config) connect() *api.Client {
	return api.New(c.Endpoint.Reveal(), c.AccessKeyID.Reveal(), c.SecretAccessKey.Reveal())
}

func (s *store) findRepositories(ctx context.Context) error {
	all, err := s.client.Repositories(ctx)
	if err != nil {
		return err
	}
	var names []string
	for _, found := range all {
		r := &repository{Repository: found, periods: periods{policy: s.config.gc()}, cleaned: map[string][]*objectRule{}, doomed: map[string]bool{}}
		s.all, names = append(s.all, r), append(names, r.Name)
		if !s.config.Repositories.Match(r.Name) {
			continue
		}
		s.selected = append(s.selected, r)
		if s.config.GC != nil || s.config.Branches != nil {
			if r.periods.own, err = r.GCRules(ctx); err != nil {
				return err
			}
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
	if identity == "" && len(s.all) > 0 { // older servers can be told to keep it back
		identity = slices.MinFunc(s.all, func(a, b *repository) int {
			return cmp.Or(cmp.Compare(a.Created, b.Created), strings.Compare(a.Name, b.Name))
		}).key()
	}
	description := retention.Description{Identity: cmp.Or(identity, s.config.Location()), Now: s.client.Now(), Resolved: map[string]string{}}
	for _, r := range s.selected {
		if gc := s.config.GC; gc != nil && gc.DefaultRetention == nil && gc.covers(r.Name) && r.periods.own != nil {
			description.Resolved["GC rules of "+r.Name] = describeRules(r.periods.own)
		}
	}
	return description, nil
}

func (s *store) Stages() []retention.Stage {
	return []retention.Stage{objects{s}, branches{s}, gc{s}, restoring{s}}
}

func (s *store) Close() error {
	s.client.Close()
	return s.references.close()
}

// repositoryError ends the work on one repository. The others go on, and the run fails at its end.
type repositoryError struct{ error }

func (e repositoryError) Unwrap() error { return e.error }

func repositoryErrorf(format string, args ...any) error {
	return repositoryError{fmt.Errorf(format, args...)}
}

// scanEach runs a stage's scan on each repository that can be changed.
func (s *store) scanEach(run retention.Run, stage string, scan func(*repository, retention.Emit) error) iter.Seq2[retention.Batch, error] {
	return retention.Walking(func(emit retention.Emit) error {
		if len(s.selected) == 0 {
			run.Warnf("no_repository", "no repository matches %s", patterns(s.config.Repositories))
		}
		for _, r := range s.selected {
			if r.ReadOnly {
				s.reportReadOnly(run, r)
				continue
			}
			err := scan(r, emit)
			if _, alone := errors.AsType[repositoryError](err); alone {
				run.Failf("repository_failed", "%s is stopped for repository %s: %v", stage, r.Name, err)
			} else if err != nil {
				return fmt.Errorf("repository %s: %w", r.Name, err)
			}
		}
		return nil
	})
}

// reportReadOnly fails the run only for a repository that was asked for by name.
func (s *store) reportReadOnly(run retention.Run, r *repository) {
	const text = "repository %s is read-only, so nothing in it is deleted"
	if slices.ContainsFunc(s.config.Repositories, func(g retention.Glob) bool { return g.IsLiteral() && g.Match(r.Name) }) {
		run.Failf("read_only", text, r.Name)
	} else {
		run.Warnf("read_only", text, r.Name)
	}
}

// site is the Data of every batch: where its items are.
type site struct {
	Repository string `json:"repository"`
	Created    int64  `json:"created"`
	Branch     string `json:"branch,omitempty"`
	// Namespace and Witness are for gc. The witness is a file that shows the right storage to be at hand.
	Namespace string `json:"namespace,omitempty"`
	Witness   string `json:"witness,omitempty"`
}

func (r *repository) site(branch string) site {
	return site{Repository: r.Name, Created: r.Created, Branch: branch}
}

func encode[T any](value T) json.RawMessage {
	text, _ := json.Marshal(value) // only plain structs and maps come here
	return text
}

// locate returns a batch's repository; nil if that is gone, or another now has its name.
func (s *store) locate(batch retention.Batch) (*repository, site, error) {
	var at site
	if err := json.Unmarshal(batch.Data, &at); err != nil {
		return nil, at, fmt.Errorf("read the batch: %w", err)
	}
	for _, r := range s.all {
		if r.Name == at.Repository && r.Created == at.Created {
			return r, at, nil
		}
	}
	return nil, at, nil
}

// take is locate for a batch that is about to be acted on.
func (s *store) take(batch retention.Batch) (*repository, site, error) {
	r, at, err := s.locate(batch)
	if r != nil && r.ReadOnly {
		err = fmt.Errorf("repository %s is read-only, so nothing in it is deleted", r.Name)
	}
	s.inHand = r
	return r, at, err
}

// Inspect implements retention.Store.
func (s *store) Inspect(ctx context.Context, run retention.Run, query retention.Query, found func(retention.Finding)) (retention.Method, error) {
	return retention.InspectThree(ctx, s, run, query, found)
}

// Features implements retention.Store.
func (s *store) Features() retention.Features {
	return retention.Features{
		Enforce:   s.Enforce,
		Lift:      s.Lift,
		Markers:   s.Markers,
		Lifetimes: s.Lifetimes,
		Recover:   s.Recover,
		Spread:    &retention.Spread{Split: s.Split, ScanPart: s.ScanPart, Sharing: s.Sharing, OpenShare: s.OpenShare, Prepare: s.Prepare},
	}
}
