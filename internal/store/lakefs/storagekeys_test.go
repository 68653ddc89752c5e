package lakefs_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/engine"
)

func TestStorageKeysThatDoNotApplyAreRefused(t *testing.T) {
	t.Parallel()
	l := newLake(t, standIn)
	l.storageKeys += ", region: eu-west-1"
	report := string(must(json.Marshal(l.use(usualGC).Try(engine.ApplyRequest{}))))
	if !strings.Contains(report, "storage: remove region") {
		t.Errorf("got %s", report)
	}
}
