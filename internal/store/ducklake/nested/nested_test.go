package nested_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/store/ducklake/nested"
)

func TestParse(t *testing.T) {
	for _, c := range []struct {
		text, path string
		want       []string
	}{
		{`[u7, NULL, 'NULL', 'a, b', 'O\'Neil', '']`, "", []string{"u7", "NULL", "a, b", "O'Neil", ""}},
		{`[]`, "", nil},
		{`[{'Id': 7, 'tags': [a]}, NULL, {'Id': 70, 'tags': []}]`, "id", []string{"7", "70"}},
		{`{'to': {'mail': a@b.c, 'at': '10:00'}}`, "to mail", []string{"a@b.c"}},
		{`{owner=u7, 'a=b'=NULL}`, "value", []string{"u7"}},
	} {
		value, err := nested.Parse(c.text)
		got := value.At(strings.Fields(c.path))
		if err != nil || !slices.Equal(got, c.want) {
			t.Errorf("%s at %q: %q, %v", c.text, c.path, got, err)
		}
	}
	for _, text := range []string{`[a`, `['a]`, `{a}`, `[a]]`, `{'a': 1`, `[[`} {
		if _, err := nested.Parse(text); err == nil {
			t.Errorf("%s was read", text)
		}
	}
}
