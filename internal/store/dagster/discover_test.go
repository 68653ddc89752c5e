package dagster

import (
	"cmp"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/dagster/sample"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func TestDiscover(t *testing.T) {
	t.Parallel()
	onEach(t, func(t *testing.T, f *fixture) {
		f.add("r", "SUCCESS", f.asset("planned", planned, "a", "", 99), f.log("debug", 10, 99), f.log("young", 20, 1))
		f.addTagged("tagged", "SUCCESS", []string{"customer_id", "c1", "user", "launcher@example.com", "account", "prod", "dagster/user_id", "x"})
		address := f.Home
		if address == "" {
			address = strings.Replace(f.server.URL(), "://", "+driver://", 1)
		}
		drafts, err := Kind.Discover(t.Context(), address, config.Environment{Clock: time.Now})
		f.must(err)
		draft, b := drafts[0], storetest.NewBench(t, Kind)
		requireIn(t, draft.Text, retention.FormatTime(f.ago(99)), cmp.Or(f.Home, "${DAGSTER_DB_URL}"))
		requireIn(t, draft.Text, `{customer: "customer_id"}`)
		requireSame(t, 1, strings.Count(draft.Text, "{find:"))
		requireSame(t, false, strings.Contains(draft.Text, testserver.Password) || strings.Contains(draft.Text, "<<"))
		b.Env = map[string]string{"DAGSTER_DEBUG_LOG_RETENTION_DAYS": "1"}
		for _, name := range draft.Variables {
			b.Env[name] = address
		}
		b.Load(storetest.Policy("dagster", draft.Text)).MustApply()
		f.requireLeft("planned", "debug", "young")
		b.Load(storetest.Policy("dagster", strings.ReplaceAll(draft.Text, config.Guess, ""))).MustApply()
		f.requireLeft("planned", "young")

		f.exec(sample.RunsFile, "DROP TABLE runs")
		drafts, err = Kind.Discover(t.Context(), address, config.Environment{Clock: time.Now})
		f.must(err)
		requireIn(t, drafts[0].Text, "No rule is guessed, since the run records are elsewhere")
		requireSame(t, false, strings.Contains(drafts[0].Text, config.Guess))
	})
}

func TestDiscoverLeavesOtherThingsAlone(t *testing.T) {
	t.Parallel()
	for _, address := range []string{t.TempDir(), "redis://cache.invalid", testserver.Postgres(t).URL(), testserver.MySQL(t).URL()} {
		if drafts, err := Kind.Discover(t.Context(), address, config.Environment{Clock: time.Now}); drafts != nil || err != nil {
			t.Errorf("%s gave %v, %v", address, drafts, err)
		}
	}
}
