package retention

import (
	"encoding/json"
	"testing"
)

func TestBatchMayOnlyShrink(t *testing.T) {
	whole := Batch{Rule: "r", Items: []Item{{ID: "a"}, {ID: "run", Count: 5}}}
	for name, c := range map[string]struct {
		part Batch
		want bool
	}{
		"itself":        {whole, true},
		"nothing":       {Batch{}, true},
		"a shorter run": {whole.With([]Item{{ID: "run", Count: 2}}), true},
		"a longer run":  {whole.With([]Item{{ID: "run", Count: 6}}), false},
		"a new item":    {whole.With([]Item{{ID: "b"}}), false},
		"an item twice": {whole.With([]Item{{ID: "a"}, {ID: "a"}}), false},
		"another rule":  {Batch{Rule: "s", Items: whole.Items}, false},
		"another scope": {Batch{Rule: "r", Scope: "x", Items: whole.Items}, false},
	} {
		if whole.Includes(c.part) != c.want {
			t.Errorf("includes %s: %v", name, !c.want)
		}
	}
}

func TestBatchWithout(t *testing.T) {
	whole := Batch{Items: []Item{{ID: "a", Bytes: new(int64(1))}, {ID: "b", Bytes: new(int64(2))}, {ID: "run", Count: 5, Bytes: new(int64(50))}}}
	got := whole.Without(Batch{Items: []Item{{ID: "a"}, {ID: "run", Count: 2, Bytes: new(int64(20))}}}).Tally()
	if got != (Tally{Items: 4, Bytes: 32}) {
		t.Errorf("what is left is %+v", got)
	}
	text, err := json.Marshal(whole.Without(Batch{Items: []Item{{ID: "run", Count: 2}}}).Tally())
	if string(text) != `{"items":5,"bytes":null}` || err != nil {
		t.Errorf("without a part of unknown size: %s (%v)", text, err)
	}
}

func FuzzIDSurvivesJSON(f *testing.F) {
	for _, id := range []string{"", "plain", "\xff\x00", "base64:YQ==", "\u2028<"} {
		f.Add(id)
	}
	f.Fuzz(func(t *testing.T, id string) {
		var back Item
		text, err := json.Marshal(Item{ID: ID(id)})
		if err == nil {
			err = json.Unmarshal(text, &back)
		}
		if string(back.ID) != id || err != nil {
			t.Errorf("%q came back as %q (%v)", id, back.ID, err)
		}
	})
}
