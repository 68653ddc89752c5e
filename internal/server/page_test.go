package server

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

const (
	desktop    = 1280
	phone      = 360
	twoTokens  = "serve: {tokens: [" + annWrites + ", " + bobReads + "]}\n"
	signedIn   = "#token=" + writeToken
	noDialog   = `!document.querySelector("dialog")`
	dangerous  = "dialog .danger"
	reasonText = "dialog [name=reason]"
)

func TestPageByKeyboard(t *testing.T) {
	for name, width := range map[string]int{"desktop": desktop, "phone": phone} {
		t.Run(name, func(t *testing.T) {
			s := newFixture(t, hourly+promised+twoTokens+`stores:
  a: {kind: folder, path: a, older_than: 30d, limits: {max_items: 2}}
  b: {kind: folder, path: b, older_than: 30d}`).start("one")
			s.putOld("a", markup, strings.Repeat("long", 60))
			b := s.settle().openPage(width, signedIn)

			b.see("#attention", "A plan for store a waits for approval")
			b.see("#attention .urgent", "Obligation gone is breached")
			b.see("#freed", "112 B")
			b.look("overview")
			b.follow(`#attention [href="#/obligations/gone"]`, "gone")
			b.await(`document.querySelector("svg.timeline rect").getBoundingClientRect().width > 50`)
			b.see(".finding", "Overdue: 6")
			b.look("obligation")
			b.follow(`.finding [href^="#/why"]`, "Why is this still here?")
			b.see("#story", "over max_items 2")

			b.follow(`nav [href="#/holds"]`, "Legal holds")
			b.tabTo("#add-hold").press("Enter")
			b.enter(markup).tabTo("[name=match]").enter("2").tabTo(reasonText).enter(markup + " dispute")
			b.look("dialog")
			b.press("Enter")
			b.see("#news", "matches now: 1")
			b.see("#holds", markup+" dispute")
			b.await(`document.activeElement.id === "add-hold"`)
			b.look("holds")

			b.open("why?store=a", "Why is this still here?")
			b.tabTo("#item").enter("2").press("Enter")
			b.see("#story", "hold "+markup)
			b.look("why")
			b.follow(`#story [href^="#/holds"]`, markup)
			b.reload()
			b.tabTo("#count").press("Enter")
			b.see("#parts", "1 in the store")
			b.look("hold")

			b.open("stores/a", "a")
			b.see("#plan", "a hold has been placed or released since")
			s.settle()
			b.seeNext("#plan .figure", "5 deletions")
			b.see("#tables", "main.<u>large</u>")
			b.tabTo("#plan summary").press("Enter")
			b.see("#plan .items", markup)
			b.await(`![...document.querySelectorAll("#plan .items code")].some((item) => item.innerText === "2")`)
			b.look("store")
			b.tabTo("[data-opens=approve]").press("Enter")
			b.tabTo(dangerous).press("Enter")
			b.see("#plan", "Approved by ann")
			b.await(`document.querySelector("#plan details").open`)
			s.after(time.Second).wantFiles("a", "2 young")
			b.seeNext("#facts", "5 deletions")
			b.follow(`#facts [href^="#/runs"]`, "Run 20300101")
			b.see("#did", "a/old")
			b.look("run")
			b.follow(`[href^="#/log?run"]`, "Audit log")
			b.see("#audit", "approval")
			b.look("log")
			b.eval("history.back()")
			b.see("h1", "Run 20300101")

			for _, list := range [][2]string{{"runs", "Runs"}, {"stores", "Stores"}, {"obligations", "Obligations"}} {
				b.open(list[0], list[1])
				b.look(list[0])
			}
			b.tabTo("#evidence").press("Enter")
			b.tabTo("dialog .primary").press("Enter")
			evidence, err := obligation.Verify([]byte(b.saved("evidence.html")), s.s.Engine.Log().PublicKey())
			if err != nil || evidence.Obligations[0].Verdict != obligation.Met || !evidence.Digests {
				t.Errorf("the evidence is %+v (%v)", evidence, err)
			}
			b.open("stores/none", "There is nothing here")
			b.wantNoFaults()
		})
	}
}

func TestPageThroughOutageRepairAndPolicyEdit(t *testing.T) {
	s := newFixture(t, hourly+bothStores+bothGone+withToken).start("one").settle()
	b := s.openPage(desktop, signedIn)
	b.see("h1", "Nothing needs attention")
	b.see("#tiles", "2 of 2")
	b.see("#store-a", "4 deletions")
	b.look("calm")

	s.stopStore("a")
	s.after(30 * time.Second)
	b.see("#attention", "Store a cannot be reached") // the page refreshes by itself
	b.see("#store-a .badge", "unreachable")
	b.see("#obligation-gone .badge", "unknown")
	b.see("#obligation-other .badge", "met")
	b.see("#tiles", "Leaves out: a")
	b.look("outage")
	b.open("stores", "Stores")
	b.see("#due", "Old: store a was read just now, and the store cannot be reached")
	b.look("outage-stores")
	b.open("", "attention")
	s.after(time.Hour).after(time.Minute).after(5 * time.Minute).after(15 * time.Minute)

	s.repairStore("a")
	s.after(10 * time.Second)
	b.seeNext("h1", "Nothing needs attention")
	b.await(`!document.querySelector(".old-note")`)

	s.putOld("a", "5", "6", "7", "8")
	s.intercept(func(step storetest.Step) error {
		if step.Call == storetest.Act && step.Batch.Items[0].ID == "8" {
			return errors.New(markup)
		}
		return nil
	})
	s.askForRuns("a").after(time.Second)
	b.seeNext("#attention", markup)
	b.see("#store-a", "failed, with 3 deletions (84 B), 1 failure")
	b.look("failed")
	s.intercept(nil)
	s.after(time.Minute)

	resume := s.pauseInNextRun("b")
	b.tabTo("#run-b").press("Enter")
	b.tabTo(dangerous).press("Enter")
	b.see("#store-b", "another run follows")
	s.reload(hourly + bothStores + strings.Replace(bothGone, "60d", "5d", 1) + withToken)
	b.seeNext("#obligation-gone", "the policy has changed since")
	b.see("#obligation-gone .badge", "unknown")
	s.settleBeside("b")
	b.seeNext("#attention", "Obligation gone is breached")
	s.reload("shedule: 1h\n" + bothStores)
	b.seeNext("#attention", "The policy file does not load")
	resume()
	s.s.jobs.Wait()
	requested := strings.Count(s.settle().get("/api/v1/runs?store=b"), `"trigger":"request"`)
	if requested != 2 {
		t.Errorf("%d of the two runs that were asked for were made", requested)
	}

	resume = b.pauseAt("")
	b.seeNext("#trouble", "The server does not answer. What you see is old: it is from 01:2")
	b.await(`getComputedStyle(document.querySelector("main")).filter.includes("grayscale")`)
	b.look("paused")
	resume()
	b.await(`document.querySelector("#trouble").hidden && !document.querySelector("main.old")`)
	b.wantNoFaults()
}

func TestPageSignInHoldsAndLog(t *testing.T) {
	s := newFixture(t, hourly+storeA+twoTokens).start("one")
	for n := range 90 {
		s.putOld("a", fmt.Sprint("item-", n))
	}
	b := s.settle().openPage(desktop, "#/holds?token=a-refused-token")
	signInCases(b)
	holdDialogCases(s, b)
	logCases(b)
	b.reload()
	b.tabTo("#sign").press("Enter")
	b.see("h1", "Sign in to see this page")
	b.await(`!document.querySelector("#audit")`)
	b.wantNoFaults()
}

func signInCases(b *site) {
	b.see("#refusal", "Your token was refused")
	b.see("h1", "Sign in to see this page")
	b.look("refused")
	b.signIn("wrong")
	b.see("dialog .alert", "not one of")
	b.press("Escape")
	b.await(noDialog)
	b.signIn(readToken)
	b.see("#who", "bob, read only")
	b.see("h1", "Legal holds")
	b.await(`!document.querySelector("#add-hold").checkVisibility() && document.querySelector("#refusal").hidden`)
	b.tabTo("#sign").press("Enter")
	b.see("h1", "Sign in to see this page")
	b.signIn(writeToken)
	b.see("#who", "ann, may make changes")
	b.see("#add-hold", "Place a hold")
}

func holdDialogCases(s instance, b *site) {
	submit := func(name, from string) {
		b.await(noDialog)
		b.tabTo("#add-hold").press("Enter")
		b.fill("from", from)
		b.enter(name).tabTo(reasonText).enter("why " + name).press("Enter")
	}
	resume := b.pauseAt("POST")
	submit("first", "0026-01-31")
	b.see("dialog", "Waiting for the server")
	b.press("Escape")
	b.see("#news .pending", "Placing hold first")
	submit("second", "2026-01-31")
	b.see("dialog", "Waiting for the server")
	resume()
	b.see("#news .failure", "Placing hold first ran into an error. 0026-01-31 is in the year 26")
	b.see("#news", "Hold second is in force")
	b.see("#holds", "Items in a, dated 2026-01-31 00:00 or later")
	b.look("notices")

	s.pass(time.Second)
	s.change(http.StatusCreated, "/holds", `{"name": "second", "store": "a", "reason": "later", "to": "2020-01-01"}`)
	b.seeNext("#holds", "Release all 2 parts")
	b.tabTo("#holds [data-opens=release]").press("Enter")
	b.await(`document.querySelectorAll("dialog li").length === 2`)
	b.press("Escape")
	b.await(noDialog)
	b.follow(`#holds a`, "second")
	b.tabTo("#parts [data-opens=release]").press("Enter")
	b.await(`document.querySelectorAll("dialog li").length === 1`)
	b.look("release")
	b.enter(markup).press("Enter")
	b.see("#released", "2026-01-31 00:00 or later")
	b.see("#parts", "2020-01-01 23:59 or earlier")
	b.open("holds", "Legal holds")
	b.see("#released", "ann (API): "+markup)
	b.see("#holds", "later")
	b.look("released")
}

func logCases(b *site) {
	const firstRow = `document.querySelector("#audit tbody tr")?.id`
	b.open("log", "Audit log")
	b.see("#audit", "second: Items in a, dated 2026-01-31 00:00 or later. Reason: why second")
	newest := b.eval(firstRow)
	b.tabTo("#older").press("Enter")
	b.see("#newest", "Newest records")
	older := b.eval(firstRow)
	b.reload()
	b.await(fmt.Sprintf("%s === %q && %[2]q !== %q", firstRow, older, newest))
	b.tabTo("#newest").press("Enter")
	b.await(fmt.Sprintf("%s === %q", firstRow, newest))

	b.tabTo("#words").enter("item-3").press("Enter")
	b.await(`document.querySelectorAll("#audit tbody tr").length === 2 && document.activeElement.id === "words"`)
	b.reload()
	b.await(`document.querySelectorAll("#audit tbody tr").length === 2 && document.querySelector("#words").value === "item-3"`)
	b.look("search")
	b.eval("history.back()")
	b.await(fmt.Sprintf("%s === %q", firstRow, newest))
}
