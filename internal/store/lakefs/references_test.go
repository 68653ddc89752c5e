package lakefs_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/store/lakefs/seed"
	"github.com/keeptil/keeptil/internal/store/lakefs/standin"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// lend stages one of the lake's files in another repository, by its full address, as an import does.
func (l *lake) lend(to *seed.Repository, branch, path, key string) {
	object := struct {
		api.Object
		Checksum string `json:"checksum"`
	}{api.Object{Address: "local://" + l.file(key), Mtime: l.ago(9).Unix()}, path}
	to.Call(http.MethodPut, "/branches/"+branch+"/objects", url.Values{"path": {path}}, object, nil)
	check(l.t, to.Err)
}

// withPeer loads a policy that has a second server, on the same storage.
func (l *lake) withPeer(endpoint, rules string) {
	l.Load(l.policy(rules) + fmt.Sprintf("  peer: {kind: lakefs, endpoint: %q, access_key_id: %s, secret_access_key: %s, repositories: '*', storage: {%s}}\n",
		endpoint, testserver.AccessKeyID, testserver.Password, l.storageKeys))
}

// newPeer starts a second server, with one repository.
func (l *lake) newPeer(folder string) (*httptest.Server, *seed.Repository) {
	server := httptest.NewServer(standin.New(l.place.Key+"/.", testserver.AccessKeyID, testserver.Password, time.Now))
	l.t.Cleanup(server.Close)
	return server, seed.Create(l.t.Context(), api.New(server.URL, testserver.AccessKeyID, testserver.Password), "theirs", "local://"+folder)
}

func TestAFileThatAnotherRepositoryHasStays(t *testing.T) {
	onEach(t, func(t *testing.T, l *lake) {
		other := l.create(l.Name+"-other", l.Name+"-other")
		inHistory, _, current := l.replaced()
		onHead, staged, tagged, sinceThePlan := l.orphan(9), l.orphan(9), l.orphan(9), l.orphan(9)
		l.orphan(9)
		l.lend(other, "main", "earlier", inHistory)
		other.CommitAt("main", l.ago(30))
		other.Branch("side", "main")
		l.lend(other, "side", "tagged", tagged)
		other.Tag("v1", other.CommitAt("side", l.ago(30)))
		other.Drop("side")
		other.Remove("main", "earlier")
		l.lend(other, "main", "current", onHead)
		other.CommitAt("main", l.ago(20))
		l.lend(other, "main", "staged", staged)

		plan := l.use(tenDays).SavedPlan()
		text := note(t, plan.Report(), "referenced").Text
		if !strings.Contains(text, other.Name) || plan.Report().Rules[0].Blocked.Items != 4 {
			t.Errorf("the note is %q, and the rule %+v", text, plan.Report().Rules[0])
		}
		l.lend(other, "main", "late", sinceThePlan)
		storetest.RequireOK(t, l.Try(engine.ApplyRequest{Saved: plan}))
		l.requireFiles(current, inHistory, onHead, staged, tagged, sinceThePlan)
		story := l.WantStanding(l.Name+"/table", retention.Live)
		if !strings.Contains(strings.Join(story.Details, "\n"), "repository "+other.Name) {
			t.Errorf("%+v", story)
		}

		l.use(tenDays + "ignore_references_from: ['*-other']").MustApply()
		l.requireFiles(current)
	})
}

func TestARepositoryThatCannotBeReadStopsGC(t *testing.T) {
	l := newLake(t, standIn)
	l.create("closed", "closed")
	current, _ := l.write("main", "table", 5)
	l.hook.Store(new(hook(func(w http.ResponseWriter, r *http.Request, next func(http.ResponseWriter)) {
		if strings.Contains(r.URL.Path, "/closed/") {
			w.WriteHeader(http.StatusUnauthorized)
		} else {
			next(w)
		}
	})))
	l.use(tenDays).MustApply() // with nothing to delete, there is nothing to ask
	orphan := l.orphan(9)
	l.mustFail("ignore_references_from")
	l.requireFiles(current, orphan)
}

func TestAFileThatAPeerHasStays(t *testing.T) {
	l := newLake(t, standIn)
	server, theirs := l.newPeer("theirs")
	lent := l.orphan(9)
	l.orphan(9)
	l.lend(theirs, "main", "imported", lent)
	theirs.CommitAt("main", l.ago(5))
	l.withPeer(server.URL, tenDays)
	l.MustApply()
	l.requireFiles(lent)

	server.Close()
	l.mustFail("store peer")
	l.requireFiles(lent)
	l.withPeer(server.URL, tenDays+"ignore_references_from: [peer/*]")
	l.Try(engine.ApplyRequest{})
	l.requireFiles()
}

func TestANamespaceThatAPeerSharesIsLeftAlone(t *testing.T) {
	l := newLake(t, standIn)
	server, theirs := l.newPeer(l.Name)
	theirs.Write = l.Write
	key := theirs.Put("main", "a", "theirs", l.ago(9))
	check(t, theirs.Err)
	l.withPeer(server.URL, tenDays)
	l.mustFail("same storage namespace")
	l.requireFiles(key)
}
