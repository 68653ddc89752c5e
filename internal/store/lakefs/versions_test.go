package lakefs_test

import (
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/retention"
)

func TestOldVersionsCountUntilKeeptilDeletesThem(t *testing.T) {
	t.Parallel()
	l := newLake(t, realS3)
	must(l.s3.Client.PutBucketVersioning(t.Context(), &s3.PutBucketVersioningInput{
		Bucket: &l.s3.Name, VersioningConfiguration: &types.VersioningConfiguration{Status: types.BucketVersioningStatusEnabled},
	}))
	held, _ := l.rewritten("held", 40, 39)
	free, _ := l.rewritten("free", 30, 29)
	l.write("main", "later", 20)
	old := func() (keys []string) {
		for _, version := range l.s3.OldVersions(t, l.Name+"/data/") {
			keys = append(keys, strings.TrimPrefix(*version.Key, l.Name+"/"))
		}
		return keys
	}
	freedAfter := func(days float64) (bytes int64) {
		l.skip(days)
		for _, rule := range l.MustApply().Rules {
			bytes += rule.Done.Bytes
		}
		return bytes
	}
	const within = "from: deleted, gone_within: 60d"

	l.promise(tenDays, "gc", within)
	equal(t, "the bytes freed by a delete", freedAfter(5), 0)
	equal(t, "the old versions", old(), []string{held, free})
	details := strings.Join(l.WantStanding(l.Name+"/free", retention.Live).Details, "\n")
	if strings.Contains(details, "is gone") {
		t.Errorf("explain says %q", details)
	}
	l.WantProof(obligation.Breached, "storage.versions.older_than")

	l.storageKeys += ", versions: {older_than: 7d}"
	l.promise(tenDays, "gc", within).after(6, obligation.Met, "")
	l.Hold("dispute", l.Name+"/held")
	equal(t, "whether the version freed bytes", freedAfter(2) > 0, true)
	equal(t, "the old versions", old(), []string{held})

	l.Release("dispute")
	l.skip(15)
	equal(t, "what is overdue", l.WantProof(obligation.Breached, "").Findings[0].Observation.OverdueItems(), 1)
	l.after(0, obligation.Met, "")
	equal(t, "the old versions", old(), nil)
}
