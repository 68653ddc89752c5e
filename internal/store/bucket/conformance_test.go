package bucket_test

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/bucket"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func TestConformance(t *testing.T) {
	t.Parallel()
	for _, b := range []backend{directory, versioned} {
		t.Run(string(b), func(t *testing.T) {
			t.Parallel()
			storetest.Run(t, bucket.Kind, func(t *testing.T, seed uint64) storetest.Case { return build(newSite(t, b), b, seed) })
		})
	}
}

const rules = `objects:
  - {name: dumps, match: "db/*.gz", older_than: 30d, keep_last: 2}
  - {name: logs, match: "logs/*", older_than: 10d}
`

func ruleOf(name string) string {
	return map[string]string{"db": "dumps", "logs": "logs"}[strings.Split(name, "/")[0]]
}

func isHeld(name string) bool { return strings.HasPrefix(name, "logs/1") }

func (f file) id() string { return f.name + " of " + retention.FormatTime(f.written) }

func (f file) state() string {
	if f.left.IsZero() {
		return "current"
	}
	return "old"
}

func build(s *site, b backend, seed uint64) storetest.Case {
	c := storetest.Case{Hold: "logs/1*", HasMarkers: true, Secrets: []string{"planted-payload", testserver.Password}, Cuts: 4}
	policy := rules
	if b == versioned {
		policy += "versions: {older_than: 20d}\n"
	}
	if b != directory {
		c.Proxies = []*storetest.Proxy{storetest.NewProxy(s.t, s.s3.Address)}
		s.endpoint = "http://" + c.Proxies[0].Address
		c.HasClock = true
	}
	c.Policy = s.policy(policy)
	s.seed(rand.New(rand.NewPCG(seed, 0)))
	c.Want = s.model(b, func(string) bool { return false })
	c.WantHeld = s.model(b, isHeld)
	c.Observe = func() storetest.Contents {
		contents := storetest.Contents{}
		files, _ := s.stored()
		for _, f := range files {
			contents[f.id()] = f.state()
		}
		return contents
	}
	c.Data = func() (data []storetest.Datum) {
		files, _ := s.stored()
		for _, f := range files {
			datum := storetest.Datum{Name: f.name, Rule: ruleOf(f.name), Held: isHeld(f.name)}
			datum.Times = retention.Times{Created: f.written, LastActivity: f.written, Deleted: f.left}
			if datum.Rule == "" && !f.left.IsZero() {
				datum.Rule = "versions"
			}
			data = append(data, datum)
		}
		return data
	}
	write := func(name string, at time.Time) func() []string {
		return func() []string {
			s.write(name, "again", at)
			return []string{file{name: name, written: at}.id()}
		}
	}
	c.Rewrite = write("logs/0", s.ago(15))
	c.AddDue = write("logs/late", s.ago(99))
	c.Spoil = write("logs/0", s.now.AddDate(9, 0, 0))
	return c
}

func (s *site) seed(random *rand.Rand) {
	s.put(70, "logs/0", "logs/1", "logs/table/Day=1/a", "logs/table/_delta_log/0.json")
	for i, name := range []string{"db/a.gz", "db/b.gz", "db/c.gz", "db/d.gz", "other/a", "logs/1 %2F+é", "logs/10/a", "logs/2", "logs/3", "logs/4"} {
		days := 20*random.IntN(4) + i
		for range random.IntN(2) {
			s.put(days+30, name)
		}
		s.put(days, name)
		if random.IntN(5) == 0 {
			s.remove(name, s.ago(days).Add(time.Hour))
		}
	}
}

// model is what a run leaves.
func (s *site) model(b backend, isHeld func(string) bool) storetest.Contents {
	files, _ := s.stored()
	slices.SortFunc(files, func(a, b file) int { return b.written.Compare(a.written) })
	want := storetest.Contents{}
	dumps := 0
	for _, f := range files {
		stays := isHeld(f.name) || strings.HasPrefix(f.name, "logs/table/")
		if !f.left.IsZero() {
			if stays || f.left.After(s.now.AddDate(0, 0, -20)) {
				want[f.id()] = "old"
			}
			continue
		}
		if ruleOf(f.name) == "dumps" {
			dumps++
			stays = stays || dumps <= 2
		}
		days, hasRule := map[string]int{"dumps": 30, "logs": 10}[ruleOf(f.name)]
		if stays || !hasRule || f.written.After(s.now.AddDate(0, 0, -days)) {
			want[f.id()] = "current"
		} else if b == versioned {
			want[f.id()] = "old"
		}
	}
	return want
}
