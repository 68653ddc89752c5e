package server

import (
	"fmt"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
)

// markup would show, or run, if it were ever taken for HTML.
const markup = `<img src=x onerror="document.title='ran'"><u>'"&amp;`

func TestPageByKeyboard(t *testing.T) {
	for name, width := range map[string]int{"desktop": 1280, "phone": 360} {
		t.Run(name, func(t *testing.T) {
			s := newFixture(t, hourly+promised+"serve: {tokens: ["+annWrites+", "+bobReads+"]}\n"+`stores:
  a: {kind: folder, path: a, older_than: 30d, limits: {max_items: 2}}
  b: {kind: folder, path: b, older_than: 30d}`).start("one")
			s.putOld("a", markup, strings.Repeat("long", 60))
			site := httptest.NewServer(s.settle().s.Handler())
			t.Cleanup(site.Close)
			b := s.openBrowser()
			b.resize(width, 800)
			b.do("Page.navigate", object{"url": site.URL})

			b.see("#trouble", "Sign in to see this page")
			b.tabTo("#sign").press("Enter")
			b.enter("wrong").press("Enter")
			b.see("#token .alert", "not one of")
			b.press("Escape")
			b.tabTo("#sign").press("Enter")
			b.enter(writeToken).press("Enter")

			b.see("#obligations", "breached")
			b.await(`document.querySelector("#obligations svg.timeline rect").getBoundingClientRect().width > 50`)
			b.see("#freed", "112 B")
			b.see("#due", "b/old")
			b.see("#tables-a + div", "main.<u>large</u>")
			b.tabTo(".pending summary").press("Enter")
			b.see(".pending .items", markup)
			b.tabTo("#obligations summary").press("Enter")
			b.see("#obligations details", "Overdue: 6")

			b.tabTo("#add-hold").press("Enter")
			b.enter(markup).tabTo("[name=match]").enter("2").tabTo("#hold [name=reason]").enter(markup + " dispute")
			b.shoot(name + "-dialog")
			b.press("Enter")
			b.see("#news", "matches now: 1")
			b.see("#holds", markup+" dispute")
			b.await(`document.activeElement.id === "add-hold" && document.querySelector(".pending details").open`)
			b.await(fmt.Sprintf("document.documentElement.scrollWidth <= %d", width))
			b.await(`[...document.querySelectorAll(".card")].every((card) => card.scrollWidth <= card.clientWidth)`)
			b.await(`!document.querySelector("main img, main u") && document.title === "keeptil"`)
			b.shoot(name)

			b.tabTo("[data-opens=approve]").press("Enter")
			b.tabTo("#approve .danger").press("Enter")
			b.see(".pending", "Approved by ann")
			s.after(time.Second).wantFiles("a", "2 young")

			b.tabTo("#words").enter("DISPUTE").press("Enter")
			b.await(`document.querySelectorAll("#audit tbody tr").length === 1 && !document.querySelector(".pending")`)
			b.see("#audit", markup+" dispute")
			b.see("#obligations", "met")

			b.tabTo("[data-opens=release]").press("Enter")
			b.see("#release-title", markup)
			b.enter("settled").press("Enter")
			b.see("#holds", "There are no holds")
			b.tabTo("#run-a").press("Enter")
			b.tabTo("#run .danger").press("Enter")
			b.see("#stores", "about to run")
			s.after(time.Second).wantFiles("a", "young")

			b.tabTo("#sign").press("Enter")
			b.await(`document.querySelector("main").hidden`)
			for _, url := range b.requests {
				if !strings.HasPrefix(url, site.URL) && !strings.HasPrefix(url, "data:") {
					t.Errorf("the page loads %s", url)
				}
			}
			if len(b.faults) > 0 || len(b.requests) == 0 {
				t.Errorf("after %d requests, the faults are %v", len(b.requests), b.faults)
			}
		})
	}
}
