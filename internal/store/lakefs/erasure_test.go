package lakefs_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/erasure"
	"github.com/keeptil/keeptil/internal/store/lakefs"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

func (l *lake) personal() string {
	return fmt.Sprintf(`personal: [{match: "%s/uploads/{user}/*"}, {match: "*/mail/{email}.eml"}]`+"\n", l.Name)
}

func TestErasureTakesEveryVersionOnEveryBranch(t *testing.T) {
	onEach(t, func(t *testing.T, l *lake) {
		var others []string
		for _, path := range []string{"uploads/u70/a", "uploads/U7/a", "mail/bob@example.com.eml"} {
			others = append(others, l.Put("main", path, path, l.ago(9)))
		}
		l.write("main", "uploads/u7/replaced", 9)
		l.Tag("v1", "main")
		l.write("main", "uploads/u7/replaced", 8)
		l.write("main", "mail/Ann@Example.com.eml", 7)
		l.Branch("dirty", "main")
		l.Put("dirty", "uploads/u7/staged", "staged", l.ago(1))
		others = append(others, l.Put("dirty", "work", "in progress", l.ago(1)))
		l.Protect("main")

		fails := true
		l.Bench = l.newBench(storetest.Intercept(lakefs.Kind, func(step storetest.Step) error {
			if fails && step.Call == storetest.Act && step.Stage == "erasure.files" {
				return errors.New("injected fault")
			}
			return nil
		}))
		_, records := l.use(l.personal()).Find(false, "user=u7")
		exported := ""
		for _, record := range records {
			exported += string(record.Data)
		}
		if !strings.Contains(exported, `"content":"staged"`) || strings.Contains(exported, "u70") {
			t.Errorf("the export is %s", exported)
		}
		l.Erase("ticket", "user=u7", "email=ann@example.com")
		l.Try(engine.ApplyRequest{})
		l.RequireStatus("ticket", erasure.Open)
		fails = false
		l.MustApply()
		l.RequireStatus("ticket", erasure.Done)
		l.requireFiles(others...)
		left := []string{"uploads/u70/a", "uploads/U7/a", "mail/bob@example.com.eml"}
		equal(t, "the paths on main", l.paths("main"), left)
		equal(t, "the paths on the dirty branch", l.paths("dirty"), append(left, "work"))
		equal(t, "keeptil's commits", len(l.cleanups("main")), 1)
		l.requireBranches("main", "dirty")
		equal(t, "keeptil's files that name the person", l.FilesWith("/u7/"), nil)
	})
}

func TestErasureLeavesAFileThatAnotherPathHas(t *testing.T) {
	onEach(t, func(t *testing.T, l *lake) {
		shared, _ := l.write("main", "defaults/avatar", 9)
		moved, _ := l.write("main", "incoming/a", 9)
		l.stage("main", "uploads/u7/avatar", shared, 8)
		l.stage("main", "uploads/u8/a", moved, 8)
		replaced, _ := l.write("main", "incoming/a", 7)
		l.use(l.personal()).Erase("shared", "user=u7")
		l.Erase("moved", "user=u8")
		l.MustApply()
		l.RequireStatus("shared", erasure.Done)
		l.RequireStatus("moved", erasure.Open)
		l.requireFiles(shared, moved, replaced)
		equal(t, "the paths on main", l.paths("main"), []string{"defaults/avatar", "incoming/a"})
	})
}

func TestHoldsAndMinimumsWinOverAnErasure(t *testing.T) {
	onEach(t, func(t *testing.T, l *lake) {
		held, _ := l.write("main", "uploads/u7/held", 90)
		l.write("main", "uploads/u7/free", 90)
		young, _ := l.write("main", "uploads/u7/young", 10)
		l.Load(l.policy(l.personal()) + storetest.Promise("", "from: created, keep_at_least: 30d"))
		l.Hold("case", l.Name+"/uploads/u7/held")
		l.Erase("ticket", "user=u7")
		l.MustApply()
		l.RequireStatus("ticket", erasure.Held)
		l.requireFiles(held, young)
		equal(t, "the paths on main", l.paths("main"), []string{"uploads/u7/held", "uploads/u7/young"})
		l.Release("case")
		l.use(l.personal()).MustApply()
		l.RequireStatus("ticket", erasure.Done)
		l.requireFiles()
	})
}

func TestAHoldOnAPersonKeepsTheirLaterObjects(t *testing.T) {
	onEach(t, func(t *testing.T, l *lake) {
		l.commitOld("uploads/u*/a", "uploads/u8/a")
		l.use(l.personal()+"objects: [{branches: [main], prefix: '*', older_than: 30d}]").HoldPerson("case", "user=u*", "email=ann@example.com")
		l.commitOld("mail/ANN@example.com.eml")
		l.MustApply()
		equal(t, "the paths on main", l.paths("main"), []string{"uploads/u*/a", "mail/ANN@example.com.eml"})
	})
}

func TestAnEntryForAMissingRepositoryIsAnError(t *testing.T) {
	onEach(t, func(t *testing.T, l *lake) {
		l.Load(policyText(l.front, "'"+l.Name+"*'", l.storageKeys, `personal: [{match: "`+l.Name+`-typo/{user}/*"}]`))
		found, _ := l.Find(false, "user=u7")
		if len(found.Failures) != 1 {
			t.Errorf("the search gives %+v", found)
		}
		if _, err := l.Parse(l.policy(`personal: [{match: "other/{user}/*"}]`)); err == nil || !strings.Contains(err.Error(), "not among") {
			t.Errorf("another repository gives %v", err)
		}
	})
}
