package bucket_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/erasure"
	"github.com/keeptil/keeptil/internal/store/bucket"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

const people = `personal: [{match: "avatars/{user}.png"}, {match: "uploads/{user}/*"}, {match: "mail/{email}/*"}]` + "\n"

func TestErasureTakesOnePersonWithAllVersions(t *testing.T) {
	on(t, func(s *site) {
		others := []string{"avatars/u70.png", "avatars/U7-marker.png", "avatars/.png", "uploads/u7-marker0/a", "mail/bob@example.com/1"}
		s.put(9, "avatars/u7-marker.png", "uploads/u7-marker/deleted")
		s.put(5, append([]string{"avatars/u7-marker.png", "uploads/u7-marker/a/b", "mail/Ann@Example.com/1"}, others...)...)
		s.remove("uploads/u7-marker/deleted", s.ago(2))
		if s.dir == "" {
			s.startUpload("uploads/u7-marker/big")
		}
		fails := true
		s.Bench = storetest.NewBench(s.t, storetest.Intercept(bucket.Kind, func(step storetest.Step) error {
			if step.Call == storetest.Act && fails {
				return errors.New("injected fault")
			}
			return nil
		}))
		_, records := s.use(people).Find(false, "email=ann@example.com")
		if len(records) != 1 || !strings.Contains(string(records[0].Data), "planted-payload") {
			s.t.Errorf("the export is %+v", records)
		}
		s.Erase("ticket", "user=u7-marker", "email=ann@example.com")
		s.Try(engine.ApplyRequest{})
		s.RequireStatus("ticket", erasure.Open)
		fails = false
		s.MustApply()
		s.RequireStatus("ticket", erasure.Done)
		s.wantStored(others...)
		equal(s.t, "keeptil's files that name the person", s.FilesWith("/u7-marker"), nil)
		if s.dir == "" {
			_, markers := s.stored()
			equal(s.t, "the markers and uploads", append(markers, s.uploads()...), nil)
		} else {
			equal(s.t, "the folders", must(filepath.Glob(s.dir+"/[um]*/*")), []string{s.dir + "/uploads/u7-marker0", s.dir + "/mail/bob@example.com"})
		}
	}, directory, plain, versioned)
}

func TestAnEmptyFolderStillNamesItsPerson(t *testing.T) {
	s := newSite(t, directory)
	check(t, os.MkdirAll(s.dir+"/uploads/u7/2020", 0o755))
	s.use(people).Erase("ticket", "user=u7")
	s.MustApply()
	s.RequireStatus("ticket", erasure.Done)
	equal(t, "the folders", len(must(os.ReadDir(s.dir+"/uploads"))), 0)
}

func TestHoldsAndMinimumsWinVersionByVersion(t *testing.T) {
	t.Parallel()
	s := newSite(t, versioned)
	s.put(100, "uploads/u7/held", "uploads/u7/rewritten", "uploads/u7/free")
	s.put(10, "uploads/u7/rewritten")
	s.use(people, storetest.Promise("", "from: created, keep_at_least: 30d")).Hold("case", "uploads/u7/held")
	s.Erase("ticket", "user=u7")
	s.MustApply()
	s.RequireStatus("ticket", erasure.Held)
	s.wantStored("uploads/u7/held", "uploads/u7/rewritten")
	s.Release("case")
	s.SetNow(s.now.AddDate(0, 0, 21))
	s.MustApply()
	s.RequireStatus("ticket", erasure.Done)
	s.wantStored()
}

func TestErasureClaimsNothingThatStays(t *testing.T) {
	t.Parallel()
	s := newSite(t, locking)
	s.put(1, "uploads/u7/free", "uploads/u8/t/_delta_log/0.json")
	s.s3.LockByDefault(t, 10)
	s.write("uploads/u7/locked", "x", s.now)
	s.use(people).Erase("locked", "user=u7")
	s.Erase("table", "user=u8")
	s.MustApply()
	s.RequireStatus("locked", erasure.Open)
	s.RequireStatus("table", erasure.Open)
	s.wantStored("uploads/u7/locked", "uploads/u8/t/_delta_log/0.json")
}

func TestAHoldOnAPersonKeepsTheirLaterObjectsToo(t *testing.T) {
	s := newSite(t, directory)
	s.put(60, "avatars/u[7]*.png", "avatars/u7.png", "avatars/u8.png")
	s.use(everything+people).HoldPerson("case", "user=u[7]*", "email=ann@example.com")
	s.put(60, "mail/ANN@example.com/later")
	s.MustApply()
	s.wantStored("avatars/u[7]*.png", "mail/ANN@example.com/later")
}

func TestFindEverywhere(t *testing.T) {
	s := newSite(t, directory)
	s.write("exports/a.csv", "id\nu7,x\n", s.now)
	s.write("exports/b.csv", "id\nu70,x\n", s.now)
	s.put(1, "thumbnails/u7.jpg")
	found, _ := s.use(people).Find(true, "user=u7")
	var places []string
	for _, mention := range found.Mentions {
		places = append(places, mention.Place)
	}
	equal(t, "the places", places, []string{"files under exports/", "names under thumbnails/"})
}
