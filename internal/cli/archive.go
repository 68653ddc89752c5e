package cli

import (
	"cmp"
	"context"
	"path/filepath"
	"slices"
	"time"

	"github.com/fatih/color"
	"github.com/spf13/cobra"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/cli/cmdkit"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/inspect"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
	"github.com/keeptil/keeptil/internal/storekit"
)

func (a *app) archiveCommand() *cobra.Command {
	return cmdkit.Group("archive", "List, read, verify and restore what was archived",
		a.archiveListCommand(), a.archiveCatCommand(), a.archiveVerifyCommand(), a.archiveRestoreCommand(), a.archiveRetireCommand())
}

// archiveFlags are what all the archive commands take. Their arguments name archives; none means all.
type archiveFlags struct {
	store, identity string
	// focus is set by the commands that need only some of the segments.
	focus session.Focus
}

func (f *archiveFlags) addStore(cmd *cobra.Command) {
	cmdkit.TextFlag(cmd, &f.store, "store", "only what this `STORE` archived")
}

func (f *archiveFlags) addIdentity(cmd *cobra.Command) {
	cmdkit.TextFlag(cmd, &f.identity, "identity", "decrypt with the age keys in `FILE`, in place of identity_file")
}

// configs returns the named archives, as the flags change them.
func (f archiveFlags) configs(p *policy.Policy, names []string) (configs []policy.Archive, err error) {
	if len(p.Archives) == 0 {
		return nil, retention.Usagef("%s has no archives", p.File)
	}
	for _, name := range names {
		if _, err := p.Archive(name); err != nil {
			return nil, err
		}
	}
	for _, config := range p.Archives {
		if f.identity != "" {
			config.IdentityFile, err = filepath.Abs(f.identity)
			if err != nil {
				return nil, err
			}
		}
		if len(names) == 0 || slices.Contains(names, config.Name) {
			configs = append(configs, config)
		}
	}
	return configs, nil
}

// withCatalog runs work while the archives are open.
func (f archiveFlags) withCatalog(ctx context.Context, e *engine.Engine, names []string, work func(archive.Catalog) error) error {
	configs, err := f.configs(e.Policy, names)
	if err != nil {
		return err
	}
	var archives []*archive.Archive
	for _, config := range configs {
		opened, err := e.OpenArchive(ctx, config)
		if err != nil {
			return err
		}
		defer opened.Close()
		archives = append(archives, opened)
	}
	catalog, err := e.CatalogFor(ctx, archives, f.focus)
	if err != nil {
		return err
	}
	return work(catalog)
}

// readArchives is for the commands that contact no store.
func (a *app) readArchives(ctx context.Context, f archiveFlags, names []string, work func(*engine.Engine, archive.Catalog) error) error {
	p, err := a.Policy()
	if err != nil {
		return err
	}
	return a.WithReadingEngine(ctx, p, func(e *engine.Engine) error {
		return f.withCatalog(ctx, e, names, func(all archive.Catalog) error {
			if f.store == "" {
				return work(e, all)
			}
			// A store that has left the policy can still be named.
			own := all.Of(p, f.store, "")
			if _, known := p.Store(f.store); !known && len(own) == 0 {
				_, unknown := p.Select(f.store)
				return unknown
			}
			return work(e, own)
		})
	})
}

// showFilters says which records the rules and the erasures have left out of an answer.
func (a *app) showFilters(caveats archive.Caveats) {
	a.FirstFew(a.Stderr, "filter: ", storekit.Map(caveats.Filters, archive.ScopeFilter.String))
}

// showCaveats says what an archive has lost. If a segment is damaged, it returns the exit code for that.
func (a *app) showCaveats(caveats archive.Caveats) error {
	for _, gap := range caveats.Gaps {
		a.Line(a.Stderr, color.FgYellow, "gap: "+gap.String())
	}
	for _, damage := range caveats.Damaged {
		a.Line(a.Stderr, color.FgRed, "keeptil: "+damage.Error())
	}
	if len(caveats.Damaged) > 0 {
		return cmdkit.ExitEvidence
	}
	return nil
}

// segmentJSON has the manifest's fields too, where there is one.
type segmentJSON struct {
	*archive.Manifest
	Archive    string    `json:"archive"`
	Segment    string    `json:"segment"`
	File       string    `json:"file,omitempty"`
	Store      string    `json:"store"`
	ArchivedAt time.Time `json:"archived_at"`
	ExpiresAt  time.Time `json:"expires_at,omitzero"`
	// HoldCopy is set for a segment that goes with its holds, and so has no ExpiresAt.
	HoldCopy bool `json:"hold_copy,omitempty"`
	// Status is ok, unfinished or damaged, as far as a listing shows.
	Status string `json:"status"`
}

func (s segmentJSON) expiry() string {
	if s.HoldCopy {
		return "at release"
	}
	return cmdkit.When(s.ExpiresAt)
}

func describeSegment(l archive.Listed) segmentJSON {
	row := segmentJSON{Manifest: l.Manifest, Archive: l.Archive.Name, Segment: l.Segment, File: l.File, Store: l.Store, ArchivedAt: l.ArchivedAt, Status: "ok"}
	row.HoldCopy = archive.IsHoldCopy(l.Segment)
	if l.Archive.Keep != nil && !row.HoldCopy {
		row.ExpiresAt = l.Archive.Keep.After(l.ArchivedAt)
	}
	if l.Damage != nil {
		row.Status = "damaged"
	} else if l.Manifest == nil {
		row.Status = "unfinished"
	}
	return row
}

func listVerdict(rows []segmentJSON) string {
	var records retention.Tally
	for _, row := range rows {
		if row.Manifest != nil {
			records.Add(retention.Tally{Items: row.Records, Bytes: row.Bytes})
		}
	}
	return cmdkit.Plural(int64(len(rows)), "segment") + ", " + records.Spell("record")
}

// troublesIn is the end of a verdict on some segments.
func troublesIn(caveats archive.Caveats) (text string) {
	if len(caveats.Damaged) > 0 {
		text += "; " + cmdkit.Plural(int64(len(caveats.Damaged)), "segment") + " damaged or missing"
	}
	if len(caveats.Gaps) > 0 {
		text += "; " + cmdkit.Plural(int64(len(caveats.Gaps)), "gap") + ", where data was lost before it was archived"
	}
	return text
}

func (a *app) archiveListCommand() *cobra.Command {
	var flags archiveFlags
	cmd := &cobra.Command{
		Use: "list [ARCHIVE...]", Short: "List the segments, oldest first", Example: "  keeptil archive list --store events",
		RunE: func(cmd *cobra.Command, names []string) error {
			return a.readArchives(cmd.Context(), flags, names, func(_ *engine.Engine, catalog archive.Catalog) error {
				var rows []segmentJSON
				for _, segment := range catalog {
					rows = append(rows, describeSegment(segment))
				}
				if len(rows) == 0 {
					a.Log("There are no segments.")
				}
				header := []string{"ARCHIVE", "SEGMENT", "SCOPE", ">RECORDS", ">BYTES", "FROM", "TO", "EXPIRES"}
				err := cmdkit.EmitRows(a.App, rows, header, func(r segmentJSON) []string {
					if r.Manifest == nil {
						return []string{r.Archive, r.Segment, "(" + r.Status + ")", "-", "-", "-", "-", r.expiry()}
					}
					return []string{r.Archive, r.Segment, r.Scope, cmdkit.Number(r.Records), cmdkit.Size(r.Bytes), cmdkit.When(r.From), cmdkit.When(r.To), r.expiry()}
				})
				if err != nil {
					return err
				}
				caveats := catalog.Caveats(archive.Query{})
				if a.Verbose {
					a.showFilters(caveats)
				}
				damage := a.showCaveats(caveats)
				if !a.JSON && len(rows) > 0 {
					a.Line(a.Stdout, color.Bold, listVerdict(rows)+troublesIn(caveats)+".")
				}
				return damage
			})
		},
	}
	flags.addStore(cmd)
	return cmd
}

func (a *app) archiveVerifyCommand() *cobra.Command {
	var flags archiveFlags
	cmd := &cobra.Command{
		Use: "verify [ARCHIVE...]", Short: "Read every segment, and check it against its manifest and the state", Example: "  keeptil archive verify cold",
		RunE: func(cmd *cobra.Command, names []string) error {
			return a.readArchives(cmd.Context(), flags, names, func(e *engine.Engine, catalog archive.Catalog) error {
				check, err := inspect.VerifyArchive(cmd.Context(), &e.Env, catalog)
				if err != nil {
					return err
				}
				if check.Locked > 0 {
					a.Log("Checked by SHA-256 alone, for want of a key: %s.", cmdkit.Plural(check.Locked, "encrypted segment"))
				}
				if check.Unfinished > 0 {
					a.Warn("A run that was killed, or is still at work, has left %s without a manifest, which cannot be checked. Run `%s` to see which.",
						cmdkit.Plural(check.Unfinished, "file"), a.Again("archive", "list"))
				}
				if a.Verbose {
					a.showFilters(check.Caveats)
				}
				damage := a.showCaveats(check.Caveats)
				if a.JSON {
					return cmp.Or(a.Emit(check), damage)
				}
				verdict := "The archives verify: "
				if damage != nil {
					verdict = "The archives do not verify. Intact: "
				}
				records := retention.Tally{Items: check.Records, Bytes: check.Bytes}.Spell("record")
				a.Line(a.Stdout, color.Bold, verdict+cmdkit.Plural(check.Segments, "segment")+", "+records+troublesIn(check.Caveats)+".")
				return damage
			})
		},
	}
	flags.addStore(cmd)
	flags.addIdentity(cmd)
	return cmd
}
