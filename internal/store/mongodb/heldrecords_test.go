package mongodb

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

const (
	oldMessages = `
  - name: messages
    collection: events
    time: {field: data.at, as: nanos}
    older_than: 30d`
	oldLogs = `
  - name: old
    collection: logs
    time: {field: at}
    older_than: 30d`
)

// vault is a world whose one archive stays in its place while the policy changes.
type vault struct {
	*world
	dir, current string
}

func newVault(t *testing.T, rules string) *vault {
	return (&vault{world: newWorld(t, ""), dir: t.TempDir()}).use(rules)
}

func (v *vault) use(rules string) *vault {
	v.current = rules
	v.keepFor("1y")
	return v
}

func (v *vault) keepFor(keep string) {
	policy, _, _ := strings.Cut(archiving(v.t, policyFor(v.db.URL(), v.db.Name(), v.current)), "archives:")
	v.Load(policy + fmt.Sprintf("archives:\n  cold: {url: %q, keep: %s}\n", v.dir, keep))
}

// requireArchived compares the names in the archive, each once.
func (v *vault) requireArchived(want ...string) {
	v.t.Helper()
	found, _ := v.Archived(archive.Query{})
	got := slices.Compact(slices.Sorted(slices.Values(storekit.Map(found, func(f archive.Found) string { return string(f.Name) }))))
	diff := cmp.Diff(slices.Sorted(slices.Values(want)), got, cmpopts.EquateEmpty())
	if diff != "" {
		v.t.Fatalf("the archive (-want +got):\n%s", diff)
	}
}

// expiryLeaves applies with the archive's keep over for all that is in it.
func (v *vault) expiryLeaves(want ...string) {
	v.t.Helper()
	v.keepFor("1ms")
	v.MustApply()
	v.requireArchived(want...)
	v.keepFor("1y")
}

// holdDays holds what is from between two ages.
func (w *world) holdDays(name, pattern string, from, to int) {
	w.t.Helper()
	hold := retention.Hold{Name: name, From: w.ago(from), To: w.ago(to)}
	w.must(hold.Match.UnmarshalText([]byte(pattern)))
	_, err := w.AddHold(w.t.Context(), w.Policy.Stores[0], hold)
	w.must(err)
}

func (w *world) rename(from, to string) {
	w.t.Helper()
	w.must(w.db.Client().Database("admin").RunCommand(w.t.Context(), d("renameCollection", w.db.Name()+"."+from, "to", w.db.Name()+"."+to)).Err())
}

func TestAHoldKeepsMessagesArchivedBeforeThePolicyHadChildren(t *testing.T) {
	for _, pattern := range []string{threadName(1), "threads/" + strings.ToUpper(oid(1).Hex()), "events/1.1"} {
		v := newVault(t, oldMessages)
		v.twoDue()
		v.MustApply()
		v.use(conversations).Hold("dispute", pattern)
		v.expiryLeaves(append([]string{"events/1.0", "events/1.1"}, ifNamesThread(pattern)...)...)
		v.use("").expiryLeaves(append([]string{"events/1.0", "events/1.1"}, ifNamesThread(pattern)...)...)
		v.Release("dispute")
		v.expiryLeaves()
	}
}

// ifNamesThread is the copy that a hold makes of the live parent.
func ifNamesThread(pattern string) []string {
	if strings.HasPrefix(pattern, "threads/") {
		return []string{threadName(1)}
	}
	return nil
}

func TestAPeriodKeepsArchivedConversationsWhole(t *testing.T) {
	for name, rules := range map[string]string{"with the link": conversations, "after the link has left": ""} {
		t.Run(name, func(t *testing.T) {
			v := newVault(t, conversations+orphans)
			v.conversation(1, 90, 70, 40) // a message is in the period
			v.conversation(2, 90, 80, 50) // it spans the period, and has nothing in it
			v.conversation(3, 70, 40)     // the parent is in the period
			v.insert("events", v.message("orphan in", 4, 70), v.message("orphan out", 4, 50))
			v.MustApply()
			v.use(rules).holdDays("dispute", "*", 75, 65)
			v.expiryLeaves(threadName(1), "events/1.0", "events/1.1", threadName(3), "events/3.0", "events/orphan in")
		})
	}
}

func TestAPeriodKeepsAConversationThatIsPartlyArchived(t *testing.T) {
	v := newVault(t, oldMessages)
	v.conversation(1, 90, 80, 10) // the live message is in the period
	v.conversation(2, 90, 80, 50) // an archived one is
	v.conversation(3, 90, 80, 1)
	v.MustApply()
	v.use(conversations).holdDays("dispute", "threads/*", 55, 5)
	v.expiryLeaves(threadName(1), "events/1.0", "events/1.1", "events/2.0", "events/2.1", threadName(2))
}

func TestAHoldFindsArchivedMessagesByAnArchivedParentKey(t *testing.T) {
	const threadsAlone = "\n  - name: threads\n    collection: threads\n    time: {field: created_at}\n    older_than: 30d"
	v := newVault(t, oldMessages+threadsAlone)
	v.chat(1, 90, 80, 70)
	v.chat(2, 90, 70)
	v.set("events", "1.0", "thread_id", strings.ToUpper(uuid(1)))
	v.MustApply()
	v.requireContents(nil)
	v.use(byUUID(conversations)).holdDays("dispute", threadName(1), 75, 65)
	v.expiryLeaves(first...)
}

func TestAHoldKeepsRecordsThroughARename(t *testing.T) {
	for _, c := range []struct {
		pattern string
		before  bool
	}{{"logs/?1", true}, {"logs/?1", false}, {"lines/?1", false}, {"lines/?1", true}} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			v := newVault(t, oldLogs)
			v.insert("logs", d("_id", 11, "at", v.ago(50)), d("_id", 12, "at", v.ago(50)))
			v.MustApply()
			v.insert("logs", d("_id", 21, "at", v.ago(50)), d("_id", 22, "at", v.ago(50)))
			if c.before {
				v.Hold("dispute", c.pattern)
			}
			v.rename("logs", "lines")
			v.use(strings.NewReplacer("logs", "lines", "name: old", "name: new").Replace(oldLogs)).MustApply()
			if !c.before {
				v.Hold("dispute", c.pattern)
			}
			want := []string{"logs/11", "lines/21"}
			if c.before && strings.HasPrefix(c.pattern, "logs") {
				want = append(want, "logs/21")
			}
			v.command("create", "logs")
			v.expiryLeaves(want...)
		})
	}
}

func TestAHoldTellsARenamedCollectionFromTheOneThatTookItsName(t *testing.T) {
	v := newVault(t, oldLogs)
	v.insert("logs", d("_id", 1, "at", v.ago(50)))
	v.MustApply()
	v.rename("logs", "logs_2025")
	v.insert("logs", d("_id", 2, "at", v.ago(50)))
	v.MustApply()
	v.Hold("dispute", "logs_2025/*")
	v.expiryLeaves("logs/1")
}

func TestAHoldKeepsAConversationThroughRenames(t *testing.T) {
	v := newVault(t, conversations)
	v.twoDue()
	v.MustApply()
	v.rename("threads", "chats")
	v.rename("events", "messages")
	v.use(strings.NewReplacer("threads", "chats", "events", "messages").Replace(conversations))
	v.holdDays("dispute", "chats/"+oid(1).Hex(), 75, 65)
	v.expiryLeaves(first...)
}

// A record without a UUID, in a collection whose name no apply has seen, is tied to its new name only by its rule.
func TestARecordWithoutAUUIDFollowsItsRule(t *testing.T) {
	w := newWorld(t, strings.ReplaceAll(oldLogs, "logs", "lines"))
	w.command("create", "lines")
	s, err := w.Policy.Stores[0].Config.Open(t.Context(), retention.Access{})
	w.must(err)
	defer s.Close()
	record := func(collection collectionName, rule string) retention.Record {
		data := json.RawMessage(`{"collection":"` + collection + `","document":{"_id":"a"}}`)
		return retention.Record{ID: recordID(collection, textValue("a")), Name: retention.ID(collection + "/a"), Time: time.Now(), Data: data, ArchivedBy: rule}
	}
	renamed, dropped := record("logs", "old"), record("drafts", "drafts")
	var hold retention.Hold
	w.must(hold.Match.UnmarshalText([]byte("lines/a")))
	namer, err := s.Features().NameRecords(t.Context(), retention.Run{Memos: w.State.Memos("none")}, retention.NewHolds(hold),
		func(_ context.Context, visit func(retention.Record)) error {
			visit(renamed)
			visit(dropped)
			return nil
		})
	w.must(err)
	if !hold.Covers(namer(renamed)...) || hold.Covers(namer(dropped)...) {
		t.Errorf("the names are %v and %v", namer(renamed), namer(dropped))
	}
}

func TestWhatIsRestoredToANewCollectionIsNotArchivedAgain(t *testing.T) {
	v := newVault(t, oldLogs)
	v.insert("logs", d("_id", 1, "at", v.ago(50)))
	v.command("create", "stays")
	v.MustApply()
	v.command("drop", "logs")
	v.Margins.MaxSkew = 30 * retention.Day
	v.SetNow(v.ago(9))
	v.MustRestore(archive.Query{})
	v.Clock = time.Now
	v.applyRemoves("logs/1")
	if len(v.Catalog()) != 1 {
		t.Errorf("the archive has %d segments", len(v.Catalog()))
	}
}

func TestAHoldFindsLiveMessagesByAnArchivedParentKey(t *testing.T) {
	v := newVault(t, byUUID(conversations))
	v.chat(1, 90, 80)
	v.chat(2, 5, 5)
	v.MustApply()
	v.insert("events", d("_id", "late", "thread_id", uuid(1), "data", d("at", v.ago(60).UnixNano())))
	v.use(byUUID(conversations+orphans)).Hold("dispute", threadName(1))
	v.applyRemoves()
	v.Release("dispute")
	v.applyRemoves("events/late")
}
