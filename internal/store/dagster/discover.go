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
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/storekit/draft"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// The rules are on by default, so a draft must turn them off. A key of the mapping itself overrides a merged one.
var suggestedRules = strings.ReplaceAll(fmt.Sprintf(`# Nothing is pruned until a line below replaces its "never".
logs:
  <<: {debug: never, info: never, warning: never}
  GUESSdebug: %dd
  GUESSinfo: %dd
  GUESSwarning: %dd
# Routine events. Errors, materializations and the results of steps and runs always stay.
# So do the outputs that a re-execution needs, and the plans that show a partition as failed.
events:
  <<: {older_than: never}
  GUESSolder_than: %dd
# Give the space back after deleting.
GUESSreclaim: vacuum
`, debugDays, infoDays, warningDays, eventDays), "GUESS", config.Guess)

func discover(ctx context.Context, address string, _ config.Environment) ([]config.Draft, error) {
	s := &store{Config: &Config{document: defaults}}
	url, _ := config.ParseURL(address) // an address that is no URL has no dialect, and is tried as a folder
	s.URL = withoutDriver(url)
	first := draft.New("pipelines", s.URL, "DAGSTER_DB_URL").Finish("")
	open := s.connect
	if _, err := sqldb.DialectOf(s.URL); err != nil {
		s.Home = address
		open = s.openHome
		if !isFolder(s.logDir()) {
			return nil, nil
		}
		first.Text = "home: " + config.Quote(address) + "\n"
	}
	defer s.Close()
	err := open(ctx)
	if errors.Is(err, errNoEventLog) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	overview, err := s.overview(ctx)
	if err != nil {
		return nil, err
	}
	first.Text += config.Comment(overview) + "\n" + suggestedRules
	recorded, err := s.runs.Has(ctx, "runs")
	if !recorded {
		first.Text += "# The run records are elsewhere, so pruning cannot spare unfinished runs, or the outputs that a retry needs.\n" +
			config.Guess + "protect: {unfinished_runs: false, retries: false}\n"
	}
	if err != nil {
		return nil, err
	}
	guessed, err := s.guessPersonal(ctx)
	first.Text += guessed
	return []config.Draft{first}, err
}

// personLike captures the identifier from a tag such as user_id or app/customer.
var personLike = regexp.MustCompile(`(?i)^(?:[\w.-]+/)?(?:(?:user_?|customer_?)?(email)|(user|customer|member|account)(?:[_-]?id)?)$`)

// guessPersonal suggests an entry for each of the newest runs' tags that seems to name a person.
func (s *store) guessPersonal(ctx context.Context) (text string, err error) {
	if found, err := s.runs.Has(ctx, runTagsTable); !found {
		return "", err
	}
	keys, err := sqlrows.Column[string](ctx, s.runs,
		fmt.Sprintf("SELECT DISTINCT %s FROM (SELECT %[1]s FROM run_tags WHERE %[1]s IS NOT NULL ORDER BY id DESC LIMIT 10000) newest ORDER BY 1", s.runs.Dialect.Quote("key")))
	for _, key := range keys {
		named := personLike.FindStringSubmatch(key)
		if named != nil {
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
