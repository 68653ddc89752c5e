package demo

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/store/mongodb"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func TestMongoDBSample(t *testing.T) {
	testserver.Need(t, "mongod")
	bench := storetest.NewBench(t, mongodb.Kind)
	s, err := mongodbSample(t.Context(), workspace{dir: bench.Dir, now: time.Now()})
	if err != nil {
		t.Fatal(err)
	}
	defer s.stop()
	d := Demo{Policy: filepath.Join(bench.Dir, "keeptil.yaml"), samples: []sample{s}}
	err = d.writePolicy()
	text, unread := os.ReadFile(d.Policy)
	err = errors.Join(err, unread)
	if err != nil {
		t.Fatal(err)
	}
	rules := bench.Load(string(text)).MustApply().RulesOf("history")
	conversations, orphans := rules[0], rules[1]
	if conversations.Done.Items != 9 || conversations.Blocked.Items != 1 || orphans.Done.Items != 3 {
		t.Errorf("%d conversations went, %d were blocked, and %d orphans went", conversations.Done.Items, conversations.Blocked.Items, orphans.Done.Items)
	}
}
