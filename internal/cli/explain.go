package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/fatih/color"
	"github.com/spf13/cobra"

	"github.com/keeptil/keeptil/internal/cli/cmdkit"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/inspect"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

func (a *app) explainCommand() *cobra.Command {
	return &cobra.Command{
		Use: "explain STORE ITEM", Short: "Say why an item is still here, or when and why it went", Args: cobra.ExactArgs(2),
		Long: "ITEM is named as for a hold. lakeFS: REPO/PATH or REPO@BRANCH. DuckLake: snapshot/ID or table/SCHEMA.TABLE. Redis: the key.\n" +
			"JetStream: STREAM/SUBJECT. MongoDB: COLLECTION/ID. Dagster: run/RUN_ID.\n" +
			"It can also be a digest from evidence, a webhook or the audit log.",
		Example: "  keeptil explain warehouse snapshot/12\n  keeptil explain lake analytics/landing/2026-01-31.csv",
		RunE: func(cmd *cobra.Command, args []string) error {
			if strings.TrimSpace(args[1]) == "" {
				return retention.Usagef("the item's name is empty")
			}
			p, err := a.Policy()
			if err != nil {
				return err
			}
			stores, err := p.Select(args[0])
			if err != nil {
				return err
			}
			return a.WithReadingEngine(cmd.Context(), p, func(e *engine.Engine) error {
				story, err := inspect.Explain(cmd.Context(), e, stores[0], args[1])
				if err != nil {
					return err
				}
				if a.JSON {
					return a.Emit(story)
				}
				a.printStory(story)
				return nil
			})
		},
	}
}

func (a *app) printStory(story *inspect.Story) {
	a.Paragraph(a.Stdout, color.Bold, fmt.Sprintf("%s in %s: %s%s.", story.Item, story.Store, story.Standing, a.outlook(story)))
	facts := func(label string, lines ...string) { a.FirstFew(a.Stdout, fmt.Sprintf("  %-9s ", label), lines) }
	isThere := story.Standing != retention.Gone
	facts("Kept by", storekit.Map(story.KeptBy, keeperLine)...)
	if len(story.Rules) > 0 {
		facts("Rule", strings.Join(story.Rules, ", "))
	} else if isThere {
		facts("Rule", "none covers it")
	}
	if a.Verbose && !story.Time.IsZero() {
		facts("Time", cmdkit.When(story.Time))
	}
	if a.Verbose && story.Digest != "" {
		facts("Digest", story.Digest)
	}
	events := storekit.Map(story.History, eventLine)
	slices.Reverse(events)
	facts("Done", events...)
	if len(events) == 0 && !isThere {
		facts("Done", "the audit log does not name it: something else removed it, or it never was there")
	}
	if !story.ListsSince.IsZero() && (a.Verbose || !isThere) {
		facts("Note", "the item lists of runs up to "+cmdkit.When(story.ListsSince)+" have expired, so they may have named it")
	}
	facts("Archived", storekit.Map(story.Archived, copyLine)...)
	facts("Note", story.Details...)
}

// outlook says when an item can go.
func (a *app) outlook(story *inspect.Story) string {
	switch {
	case story.Standing == retention.Gone && len(story.Archived) > 0:
		return ", but an archive has it"
	case story.Standing == retention.Gone:
		return ""
	case story.Earliest.IsZero():
		return ", and it cannot go as things stand"
	case story.Earliest.After(a.Clock()):
		return ", and it can go from " + cmdkit.When(story.Earliest)
	}
	return ", and it can go at the next run"
}

func keeperLine(keeper retention.Keeper) string {
	text := fmt.Sprintf("%s %s", keeper.Kind, keeper.Name)
	if !keeper.Until.IsZero() {
		text += ", until " + cmdkit.When(keeper.Until)
	}
	return text
}

func eventLine(event inspect.Event) string {
	return fmt.Sprintf("%s: %s of %s by rule %s, in run %s (audit record %d)",
		cmdkit.When(event.Time), event.Action, cmdkit.Plural(event.Items, "item"), event.Rule, event.Run, event.Record)
}

func copyLine(archived inspect.Copy) string {
	return fmt.Sprintf("%s in archive %s, segment %s, %s", cmdkit.Plural(archived.Records, "record"), archived.Archive, archived.Segment, staysFor(archived))
}

// staysFor says how long an item's records stay in a segment.
func staysFor(archived inspect.Copy) string {
	text := "for ever"
	if archived.HoldCopy {
		text = "as a hold's copy"
	} else if !archived.Until.IsZero() {
		text = "until " + cmdkit.When(archived.Until)
	}
	if archived.OldVersion {
		text = "deleted, and kept as an old version " + text
	}
	if archived.Held > 0 {
		text += fmt.Sprintf("; hold %s keeps %s of them", strings.Join(archived.Holds, ", "), cmdkit.Number(archived.Held))
	}
	return text
}
