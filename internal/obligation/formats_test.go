package obligation_test

import (
	"os"
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/obligation"
)

// The files in testdata/format1 are never made again. They are the evidence of one run that deleted one file.
func TestFormat1StillVerifies(t *testing.T) {
	key, err := os.ReadFile("testdata/format1/public.key")
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"evidence.json", "evidence.html"} {
		file, err := os.ReadFile("testdata/format1/" + name)
		if err != nil {
			t.Fatal(err)
		}
		e, err := obligation.Verify(file, strings.TrimSpace(string(key)))
		if err != nil || len(e.Obligations) != 1 || e.Obligations[0].Verdict != obligation.Met || len(e.Audit.Records) == 0 || e.Actor != "tester" {
			t.Errorf("%s gives %+v (%v)", name, e, err)
		}
	}
}
