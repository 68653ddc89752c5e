package lakefs_test

import (
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/store/lakefs"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func TestConformance(t *testing.T) {
	t.Parallel()
	for _, b := range []backend{standIn, realDisk, realS3} {
		t.Run(string(b), func(t *testing.T) {
			if b != standIn {
				testserver.Optional(t, "lakefs")
			}
			storetest.Run(t, lakefs.Kind, func(t *testing.T, seed uint64) storetest.Case { return conformanceCase(t, b, seed) })
		})
	}
}

func conformanceCase(t *testing.T, b backend, seed uint64) storetest.Case {
	steps := 30
	if seed == 0 { // the suite builds this one some thirty times
		steps = 8
	}
	m := newModel(newLake(t, b), seed, steps)
	before, proxy := m.snapshot(), storetest.NewProxy(t, strings.TrimPrefix(m.direct, "http://"))
	rules := m.rules()
	if b != standIn { // other tests share the server, and break their repositories
		rules += "\nignore_references_from: ['*']"
	}
	return storetest.Case{
		Policy: policyText("http://"+proxy.Address, m.Name, m.storageKeys, rules), Proxies: []*storetest.Proxy{proxy}, Cuts: 12,
		Observe: m.observe, Want: m.after(before, false), WantHeld: m.after(before, true), Hold: m.Name + "/landing/*",
		Data:     func() []storetest.Datum { return m.data(before) },
		HasClock: true, HasMarkers: true, Secrets: []string{payload, testserver.Password},
		Rewrite: func() []string {
			m.put("main", "landing/first", m.ago(99))
			m.commit("main", m.ago(0))
			m.put("ci-first", "tmp/late", m.ago(99))
			m.commit("ci-first", m.ago(99))
			m.Tag("revived", m.commits[0])
			return []string{"main/landing/first", "@ci-first", before.entries[m.commits[0]]["tables/replaced"].Address}
		},
		AddDue: func() []string {
			m.put("main", "landing/late", m.ago(99))
			m.commit("main", m.ago(0))
			return []string{"main/landing/late", m.orphan(99)}
		},
		Spoil: func() []string {
			m.put("main", "landing/undated", time.Unix(-1, 0))
			m.commit("main", m.ago(0))
			return []string{"main/landing/undated"}
		},
	}
}
