package jetstream_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/nats-io/nats.go"
	js "github.com/nats-io/nats.go/jetstream"

	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func TestAFaultInOneStreamDoesNotStopTheArchivingOfOthers(t *testing.T) {
	t.Parallel()
	for _, denied := range []string{"$JS.API.STREAM.INFO.a", "$JS.API.STREAM.MSG.GET.a", "$JS.API.STREAM.UPDATE.a"} {
		for _, held := range []bool{false, true} {
			t.Run(fmt.Sprint(denied, " held ", held), func(t *testing.T) {
				t.Parallel()
				users := fmt.Sprintf("authorization {users: [{user: all, password: p}, {user: most, password: p, permissions: {publish: {deny: %q}}}]}", denied)
				f := fixtureOn(t, testserver.NATS(t, users), nats.UserInfo("all", "p"))
				f.create(js.StreamConfig{Name: "a"}, 0)
				f.create(js.StreamConfig{Name: "b"}, 0)
				f.rule(`match: "*", archive: {to: cold, subjects: "*.*.*"}`, "user: all\npassword: p").MustApply()
				if held {
					f.Hold("case", "a/*")
				}
				f.publish("a", 9)
				f.publish("b", 9)
				f.rule(`match: "*", max_messages: 5, archive: {to: cold, subjects: "*.*.*"}`, "user: most\npassword: p").applyFails("Permissions Violation")
				f.requireMessages("a", 9)
				archived := len(f.archivedSeqs("b/*"))
				if archived != 9 || len(f.gaps()) > 0 {
					t.Errorf("%d messages of the other stream are archived, with the gaps %v", archived, f.gaps())
				}
			})
		}
	}
}

func TestABrokenArchiveDoesNotStopTheOtherRulesArchiving(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.create(js.StreamConfig{Name: "a"}, 9)
	f.create(js.StreamConfig{Name: "b"}, 9)
	notAFolder := filepath.Join(t.TempDir(), "file")
	f.must(os.WriteFile(notAFolder, nil, 0o600))
	working := f.archives
	f.archives += fmt.Sprintf("  broken: {url: %q}\n", filepath.Join(notAFolder, "archive"))
	f.rule("match: a, max_messages: 5, archive: {to: broken}}\n  - {match: b, archive: {to: cold}").applyFails("broken")
	f.requireMessages("a", 9)
	f.archives = working
	archived := len(f.rule("match: b, archive: {to: cold}").archivedSeqs("b/*"))
	if archived != 9 {
		t.Errorf("%d messages of the other stream are archived", archived)
	}
}
