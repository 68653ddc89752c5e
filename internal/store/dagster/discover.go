package dagster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// The rules for logs and events are on by default, so a draft must turn them off.
const noDefaultRules = "default_rules: false   # nothing is pruned but what a rule below selects\n"

// suggestedRules have the windows that Dagster's own guide to tuning its database gives.
var suggestedRules = strings.ReplaceAll(fmt.Sprintf(`GUESSlogs: {debug: %dd, info: %dd, warning: %dd}
# Routine events. Errors, materializations and the results of steps and runs stay.
# So do the outputs that a re-execution needs, and the plans that show a partition as failed.
GUESSevents: {older_than: %dd}
# Give the space back after deleting.
GUESSreclaim: vacuum
# No rule is guessed for runs, ticks or observations. They are the history that Dagster's pages show, so how long they stay is your choice.
`, debugDays, infoDays, warningDays, eventDays), "GUESS", config.Guess)

const withoutRunRecords = `# No rule is guessed, since the run records are elsewhere. Pruning could not spare unfinished runs, or the outputs that a retry needs.
# To prune regardless, add rules and set protect.unfinished_runs and protect.retries to false.
`

func discover(ctx context.Context, address string, at config.Environment) ([]config.Draft, error) {
	url, _ := serverAt(address) // any other address is tried as a path
	found := atURL(url)
	if url.IsZero() {
		var err error
		found, err = locate(address, at)
		if err != nil || found.home == "" && found.url.IsZero() {
			return nil, err
		}
	}
	s := &store{Config: &Config{document: defaults}}
	s.URL, s.Home = found.url, found.home
	open := s.connect
	if s.Home != "" {
		open = s.openHome
		if !isFolder(s.logDir()) {
			return nil, nil
		}
	}
	defer s.Close()
	err := open(ctx)
	if errors.Is(err, errNoEventLog) && !url.IsZero() {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	overview, err := s.overview(ctx)
	if err != nil {
		return nil, err
	}
	first := found.draft
	first.Text += config.Comment(overview) + "\n" + noDefaultRules
	recorded, err := s.runs.Has(ctx, runsTable)
	if !recorded {
		first.Text += withoutRunRecords
		return []config.Draft{first}, err
	}
	guessed, err := s.guessPersonal(ctx)
	first.Text += suggestedRules + guessed
	return []config.Draft{first}, err
}

// personLike captures the identifier from a tag such as user_id or app/customer_id.
// It leaves out the tag user, which Dagster gives to whoever launches a run, and account, which is mostly one in a cloud.
var personLike = regexp.MustCompile(`(?i)^(?:[\w.-]+/)?(?:(?:user_?|customer_?)?(email)|(user|customer|member)[_-]?id)$`)

// guessPersonal suggests an entry for each of the newest runs' tags that seems to name a person.
func (s *store) guessPersonal(ctx context.Context) (text string, err error) {
	if found, err := s.runs.Has(ctx, runTagsTable); !found {
		return "", err
	}
	keys, err := sqlrows.Column[string](ctx, s.runs,
		fmt.Sprintf("SELECT DISTINCT %s FROM (SELECT %[1]s FROM run_tags WHERE %[1]s IS NOT NULL ORDER BY id DESC LIMIT 10000) newest ORDER BY 1", s.runs.Dialect.Quote("key")))
	for _, key := range keys {
		named := personLike.FindStringSubmatch(key)
		if named != nil && !strings.HasPrefix(strings.TrimPrefix(key, "."), "dagster/") {
			text += fmt.Sprintf("  %s- {find: {%s: %s}}\n", config.Guess, strings.ToLower(named[1]+named[2]), config.Quote(key))
		}
	}
	if text == "" {
		return "", err
	}
	return "# The run tags that name a person, for erasing their log entries.\n" + config.Guess + "personal:\n" + text, nil
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// overview reads only statistics and one row.
func (s *store) overview(ctx context.Context) (string, error) {
	files, err := s.files()
	if err != nil {
		return "", err
	}
	text := fmt.Sprintf("Files of events beside the index: %d.", len(files)-1)
	err = s.withLog(ctx, files[len(files)-1], func(log eventLog) error {
		if s.Home == "" {
			taken, err := log.Space(ctx)
			if err != nil {
				return err
			}
			text = "The event log takes " + taken.Size() + "."
		}
		first, err := log.rows(ctx, 1, "id IS NOT NULL ORDER BY id LIMIT 1")
		if len(first) > 0 && !first[0].at.IsZero() {
			text += " The first event is from " + retention.FormatTime(first[0].at) + "."
		}
		return err
	})
	return text, err
}
