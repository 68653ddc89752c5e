package cli

import (
	"fmt"
	"strings"

	"github.com/fatih/color"
	"github.com/spf13/cobra"

	"github.com/keeptil/keeptil/internal/cli/cmdkit"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/inspect"
	"github.com/keeptil/keeptil/internal/retention"
)

// maxEventsShown keeps the story of a busy item short. --json has them all.
const maxEventsShown = 10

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
	a.Line(a.Stdout, color.Bold, fmt.Sprintf("%s in %s: %s", story.Item, story.Store, story.Standing))
	fact := func(label, format string, args ...any) { a.Say("  %-9s %s", label, fmt.Sprintf(format, args...)) }
	if story.Digest != "" {
		fact("Digest", "%s", story.Digest)
	}
	there := story.Standing != retention.Gone
	if len(story.Rules) > 0 {
		fact("Rule", "%s", strings.Join(story.Rules, ", "))
	} else if there {
		fact("Rule", "none covers it")
	}
	if !story.Time.IsZero() {
		fact("Time", "%s", cmdkit.When(story.Time))
	}
	for _, keeper := range story.KeptBy {
		if keeper.Until.IsZero() {
			fact("Kept by", "%s %s", keeper.Kind, keeper.Name)
		} else {
			fact("Kept by", "%s %s, until %s", keeper.Kind, keeper.Name, cmdkit.When(keeper.Until))
		}
	}
	switch {
	case !there:
	case story.Earliest.IsZero():
		fact("Can go", "not as things stand")
	case story.Earliest.After(a.Clock()):
		fact("Can go", "from %s", cmdkit.When(story.Earliest))
	default:
		fact("Can go", "now, at the next run")
	}
	hidden := len(story.History) - maxEventsShown
	if hidden > 0 {
		fact("Done", "%d earlier batches, which --json lists", hidden)
	}
	for _, event := range story.History[max(len(story.History)-maxEventsShown, 0):] {
		fact("Done", "%s: %s of %s by rule %s, in run %s (audit record %d)", cmdkit.When(event.Time), event.Action, cmdkit.Plural(event.Items, "item"), event.Rule, event.Run, event.Record)
	}
	if len(story.History) == 0 && !there {
		fact("Done", "the audit log does not name it: something else removed it, or it never was there")
	}
	if !story.ListsSince.IsZero() {
		fact("Note", "the item lists of runs up to %s have expired, so they may have named it", cmdkit.When(story.ListsSince))
	}
	for _, archived := range story.Archived {
		fact("Archived", "%s in archive %s, segment %s, %s", cmdkit.Plural(archived.Records, "record"), archived.Archive, archived.Segment, staysFor(archived))
	}
	for _, detail := range story.Details {
		fact("Note", "%s", detail)
	}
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
