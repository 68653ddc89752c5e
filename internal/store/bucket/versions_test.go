package bucket_test

import (
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

const hourly = "schedule: 1h\n"

func TestBytesAreGoneWithTheLastVersion(t *testing.T) {
	t.Parallel()
	s := newSite(t, versioned)
	s.put(35, "a")
	promise := storetest.Promise("all", "from: created, gone_within: 40d")
	report := s.use(everything, hourly, promise).MustApply()
	equal(t, "the action", report.Rules[0].Action, retention.Unlink)
	s.wantStored("old a")
	equal(t, "when it can go", s.WantStanding("a", retention.Expired).Earliest, time.Time{})
	s.WantOffline(obligation.Met, "")
	if must(s.Prove(t.Context(), time.Time{}, time.Time{})).Obligations[0].Verdict == obligation.Met {
		t.Error("it is met, though nothing removes the version")
	}

	s.use(everything+"versions: {older_than: 7d}", hourly, storetest.Promise("all", "from: deleted, gone_within: 8d")).MustApply()
	s.wantStored("old a")
	s.WantProof(obligation.Met, "")
	s.SetNow(s.now.AddDate(0, 0, 9))
	s.WantProof(obligation.Breached, "")
	equal(t, "the bytes freed", s.MustApply().Rules[1].Done.Bytes, int64(len("planted-payload")))
	files, markers := s.stored()
	equal(t, "the versions and markers left", len(files)+len(markers), 0)
	s.WantStanding("a", retention.Gone)
}

func TestAVersionsAgeCountsFromWhenItWasReplaced(t *testing.T) {
	t.Parallel()
	s := newSite(t, versioned)
	s.put(400, "lately", "long-ago", "held")
	s.put(2, "lately")
	s.put(300, "long-ago")
	s.remove("held", s.ago(300))
	s.use("versions: {older_than: 30d}").Hold("case", "held")
	s.MustApply()
	s.wantStored("lately", "old lately", "long-ago", "old held")
}

func TestALockedVersionIsBlocked(t *testing.T) {
	t.Parallel()
	s := newSite(t, locking)
	s.s3.LockByDefault(t, 10)
	s.write("a", "first", s.now)
	s.write("a", "second", s.now.Add(time.Second))
	s.use("versions: {older_than: 1d}").SetNow(s.now.AddDate(0, 0, 2))
	equal(t, "blocked", s.MustApply().Rules[0].Blocked.Items, 1)
	s.wantStored("a", "old a")
}

func TestUploads(t *testing.T) {
	t.Parallel()
	s := newSite(t, plain)
	for _, name := range []string{"left", "held", "table/part"} {
		s.startUpload(name)
	}
	must(s.s3.Client.CreateMultipartUpload(t.Context(), &s3.CreateMultipartUploadInput{Bucket: &s.s3.Name, Key: new(strings.TrimSuffix(s.prefix, "/") + "-2/outside")}))
	s.put(1, "left", "table/_delta_log/0.json")
	s.use("uploads: {older_than: 7d}").Hold("case", "held")
	equal(t, "done while they are young", s.MustApply().Rules[0].Done.Items, 0)
	s.SetNow(s.now.AddDate(0, 0, 8))
	equal(t, "done", s.MustApply().Rules[0].Done.Items, 1)
	equal(t, "the uploads", s.uploads(), []string{"held", "table/part", "-2/outside"})
	s.wantStored("left", "table/_delta_log/0.json")
}

func TestObligations(t *testing.T) {
	s := newSite(t, directory)
	s.put(40, "db/a", "logs/a")
	s.put(70, "logs/b")
	const rules = `objects: [{name: dumps, match: "db/*", older_than: 30d, keep_last: 1}, {name: logs, match: "logs/*", older_than: 30d}]`
	s.use(rules, hourly, storetest.Promise("logs", "from: created, keep_at_least: 60d")).MustApply()
	s.wantStored("db/a", "logs/a")
	s.use(rules, hourly, storetest.Promise("dumps", "from: created, gone_within: 1y")).WantOffline(obligation.Breached, "keep_last")

	const logs = `objects: [{name: logs, match: "logs/*", older_than: 30d}]`
	s.use(logs, hourly, storetest.Promise("", "from: created, gone_within: 1y")).WantProof(obligation.Breached, "objects")
	s.remove("db/a", s.now)
	s.WantProof(obligation.Met, "")
}
