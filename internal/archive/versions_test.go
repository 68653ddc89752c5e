package archive_test

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/klauspost/compress/zstd"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/erasure"
	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/testing/folder"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// versioned is a store of six due files, in two segments of an archive on MinIO. File uN is that of user uN.
type versioned struct {
	*storetest.Bench
	t      *testing.T
	path   string
	bucket testserver.Bucket
}

func newVersioned(t *testing.T, protection testserver.Protection) *versioned {
	v := &versioned{Bench: storetest.NewBench(t, folder.Kind), t: t, path: t.TempDir(), bucket: testserver.MinIO(t, protection)}
	must(t, folder.Create(v.path, "one"))
	for i := range 6 {
		user := fmt.Sprint("u", i)
		must(t, folder.Put(v.path, user, time.Now().AddDate(0, 0, -31), "user="+user))
	}
	return v
}

func (v *versioned) use(archiveKeys string) {
	store := fmt.Sprintf("path: %q\nolder_than: 30d\narchive: {to: cold}\npersonal: [{find: {user: user}}]", v.path)
	archives := fmt.Sprintf("archives:\n  cold: {%s, %s}\n", inBucket(v.bucket.Name, v.bucket.Endpoint()), archiveKeys)
	v.Load(storetest.Policy("folder", store) + archives + "schedule: 1d\n" + storetest.Promise("", "gone_within: 60d"))
}

// applyOn runs some days from now, and returns the reports by their rules.
func (v *versioned) applyOn(day int) map[string]*engine.RuleReport {
	v.t.Helper()
	v.SetNow(time.Now().AddDate(0, 0, day))
	rules := map[string]*engine.RuleReport{}
	for _, rule := range v.MustApply().Rules {
		rules[strings.TrimPrefix(rule.Rule, "subject/")] = rule
	}
	return rules
}

func (v *versioned) segmentVersions() []types.ObjectVersion {
	reply, err := v.bucket.Client.ListObjectVersions(v.t.Context(), &s3.ListObjectVersionsInput{Bucket: &v.bucket.Name})
	must(v.t, err)
	return slices.DeleteFunc(reply.Versions, func(version types.ObjectVersion) bool { return !strings.HasSuffix(*version.Key, ".zst") })
}

// requireStored reads every version in the bucket, with none of keeptil's code.
func (v *versioned) requireStored(want string) {
	v.t.Helper()
	var all []byte
	for _, version := range v.segmentVersions() {
		reply, err := v.bucket.Client.GetObject(v.t.Context(), &s3.GetObjectInput{Bucket: &v.bucket.Name, Key: version.Key, VersionId: version.VersionId})
		must(v.t, err)
		decoder, err := zstd.NewReader(reply.Body)
		must(v.t, err)
		text, err := io.ReadAll(decoder)
		must(v.t, err)
		decoder.Close()
		must(v.t, reply.Body.Close())
		all = append(all, text...)
	}
	users := slices.DeleteFunc(strings.Fields("u0 u1 u2 u3 u4 u5"), func(user string) bool { return !strings.Contains(string(all), "user="+user) })
	if strings.Join(users, " ") != want {
		v.t.Fatalf("the bucket has %v, and should have [%s]", users, want)
	}
}

func (v *versioned) setLegalHolds(status types.ObjectLockLegalHoldStatus) {
	for _, version := range v.segmentVersions() {
		_, err := v.bucket.Client.PutObjectLegalHold(v.t.Context(), &s3.PutObjectLegalHoldInput{
			Bucket: &v.bucket.Name, Key: version.Key, VersionId: version.VersionId, LegalHold: &types.ObjectLockLegalHold{Status: status},
		})
		must(v.t, err)
	}
}

const (
	allUsers = "u0 u1 u2 u3 u4 u5"
	tenDays  = "keep: 10d"
	andAWeek = "keep: 10d, versions: {older_than: 7d}"
)

func TestAnExpiredSegmentCountsWhileItsVersionIsThere(t *testing.T) {
	v := newVersioned(t, testserver.Versioned)
	v.use(tenDays)
	v.applyOn(0)
	v.SetNow(time.Now().AddDate(0, 0, 11))
	planned := engine.TotalsOf(v.MakePlan().Report().Rules).Deletions
	if planned.Items != 2 || planned.Bytes != 0 {
		t.Errorf("a plan says that it will free %+v", planned)
	}
	expired := v.applyOn(11)["archives.cold"]
	if expired.Done.Items != 2 || expired.Done.Bytes != 0 {
		t.Errorf("%+v is reported as freed", expired.Done)
	}
	v.applyOn(40)
	v.requireStored(allUsers)
	if v.WantProof(obligation.Breached, "").Findings[0].Observation.OverdueItems() != 6 {
		t.Error("the records are not seen to be overdue")
	}
	if len(v.WantStanding("u1", retention.Gone).Archived) != 1 {
		t.Error("explain does not show the old version")
	}

	v.use(andAWeek)
	v.applyOn(40)
	v.requireStored("")
	v.WantProof(obligation.Met, "")
	left := v.bucket.OldVersions(t, "")
	if len(left) > 0 {
		t.Errorf("%s is left", *left[0].Key)
	}
}

func TestOldVersionsCountAfterTheirArchiveHasMovedOrLeft(t *testing.T) {
	store := func(v *versioned, more string) string {
		return storetest.Policy("folder", fmt.Sprintf("path: %q\nolder_than: 30d\n%s", v.path, more))
	}
	for name, policy := range map[string]func(*versioned) string{
		"left": func(v *versioned) string { return store(v, "") },
		"moved": func(v *versioned) string {
			return store(v, "archive: {to: cold}") + "archives:\n  cold: {" + inBucket(v.bucket.Name+"/moved", v.bucket.Endpoint()) + ", " + andAWeek + "}\n"
		},
	} {
		t.Run(name, func(t *testing.T) {
			v := newVersioned(t, testserver.Versioned)
			v.use(tenDays)
			v.applyOn(0)
			v.applyOn(11)
			v.Load(policy(v) + "schedule: 1d\n" + storetest.Promise("", "gone_within: 60d"))
			v.applyOn(40)
			v.requireStored(allUsers)
			v.WantProof(obligation.Unknown, "")
			_, err := v.RetireArchive(t.Context(), "cold", "its bucket was emptied")
			must(t, err)
			v.WantProof(obligation.Met, "")
		})
	}
}

func TestVersionsOfSegmentsGoAfterTheirWindowUnlessHeld(t *testing.T) {
	v := newVersioned(t, testserver.Versioned)
	v.use(andAWeek)
	v.applyOn(0)
	v.Hold("before", "u0")
	v.applyOn(11)
	v.Hold("after", "u4")
	v.applyOn(17)
	v.requireStored(allUsers)
	v.WantProof(obligation.Met, "")

	// u0 was written to a new segment, so its old one is not needed. u4 has no other copy.
	versions := v.applyOn(19)["archives.cold.versions"]
	v.requireStored("u0 u3 u4 u5")
	if versions.Done.Bytes == 0 || versions.Held.Items == 0 {
		t.Errorf("the report is %+v", versions)
	}
	v.Release("after")
	v.applyOn(19)
	v.requireStored("u0")
}

func TestTheVersionOfASegmentThatSomeoneElseDeletedStays(t *testing.T) {
	v := newVersioned(t, testserver.Versioned)
	v.use(andAWeek)
	v.applyOn(0)
	segment := v.Catalog()[0]
	must(t, segment.Archive.Delete(t.Context(), []string{segment.Segment}))
	v.Erase("ticket", "user=u1")
	v.Try(engine.ApplyRequest{})
	v.RequireStatus("ticket", erasure.Open)
	v.requireStored(allUsers)
	_, err := erasure.Cancel(t.Context(), &v.Engine.Env, "ticket", "withdrawn")
	must(t, err)
	v.applyOn(11)
	v.applyOn(19)
	v.requireStored("u0 u1 u2")
}

func TestALockedSegmentIsBlocked(t *testing.T) {
	v := newVersioned(t, testserver.ObjectLock)
	v.bucket.LockByDefault(t, 90)
	v.use(andAWeek)
	v.applyOn(0)
	v.WantProof(obligation.Breached, "")
	expiry := v.applyOn(11)["archives.cold"]
	if expiry.Blocked.Items != 2 || expiry.Done.Items != 0 || !strings.Contains(fmt.Sprint(expiry.Reasons), "Object Lock") {
		t.Errorf("the report is %+v, with %+v", expiry, expiry.Outcome)
	}
	v.requireStored(allUsers)
}

func TestErasureTakesOldVersionsOfSegments(t *testing.T) {
	v := newVersioned(t, testserver.Versioned)
	v.use(tenDays)
	v.applyOn(0)
	v.Erase("rewritten", "user=u1")
	v.applyOn(0)
	v.RequireStatus("rewritten", erasure.Done)
	v.requireStored("u0 u2 u3 u4 u5")

	v.applyOn(11)
	v.Hold("dispute", "u5")
	v.Erase("expired", "user=u2")
	v.Erase("beside-a-hold", "user=u3")
	v.applyOn(11)
	v.requireStored("u3 u4 u5")
	v.RequireStatus("expired", erasure.Done)
	why := v.RequireStatus("beside-a-hold", erasure.Open).Why()
	if !strings.Contains(why, "dispute") {
		t.Errorf("the reason is %q", why)
	}
	v.Release("dispute")
	v.applyOn(11)
	v.RequireStatus("beside-a-hold", erasure.Done)
	v.requireStored("")
}

func TestALockKeepsARequestOpen(t *testing.T) {
	for name, day := range map[string]int{"on a segment": 0, "on an old version": 11} {
		t.Run(name, func(t *testing.T) {
			v := newVersioned(t, testserver.ObjectLock)
			v.use(tenDays)
			v.applyOn(0)
			v.applyOn(day)
			v.setLegalHolds(types.ObjectLockLegalHoldStatusOn)
			v.Erase("ticket", "user=u1")
			v.applyOn(day)
			why := v.RequireStatus("ticket", erasure.Open).Why()
			if !strings.Contains(why, "legal hold of bucket") {
				t.Errorf("the reason is %q", why)
			}
			v.setLegalHolds(types.ObjectLockLegalHoldStatusOff)
			v.applyOn(day)
			v.RequireStatus("ticket", erasure.Done)
			v.requireStored(map[int]string{0: "u0 u2 u3 u4 u5", 11: "u3 u4 u5"}[day])
		})
	}
}
