package server

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// markup would show, or run, if it were ever taken for HTML.
const markup = `<img src=x onerror="document.title='ran'"><u>'"&amp;`

// site is a server with a browser on its page.
type site struct {
	*browser
	url, downloads string
	width          int
	pause          atomic.Pointer[pause]
}

// pause holds back the requests whose line, such as "POST /api/v1/holds", has a prefix.
type pause struct {
	prefix  string
	resumed chan struct{}
}

// openPage opens an address, which starts with # unless it is empty.
func (i instance) openPage(width int, address string) *site {
	s := &site{width: width, downloads: i.TempDir()}
	handler := i.s.Handler()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		paused := s.pause.Load()
		if paused != nil && strings.HasPrefix(r.Method+" "+r.URL.Path, paused.prefix) {
			<-paused.resumed
		}
		handler.ServeHTTP(w, r)
	}))
	i.Cleanup(server.Close)
	s.url, s.browser = server.URL, i.openBrowser()
	s.resize(width, 800)
	s.do("Page.setDownloadBehavior", object{"behavior": "allow", "downloadPath": s.downloads})
	s.do("Page.navigate", object{"url": s.url + "/" + address})
	return s
}

func (s *site) pauseAt(prefix string) (resume func()) {
	paused := &pause{prefix, make(chan struct{})}
	s.pause.Store(paused)
	resume = sync.OnceFunc(func() { close(paused.resumed) })
	s.Cleanup(resume)
	return resume
}

// seeNext is see for what the next refresh brings. It spares the wait, as a return to the tab does.
func (s *site) seeNext(selector, text string) {
	s.Helper()
	s.eval(`document.dispatchEvent(new Event("visibilitychange"))`)
	s.see(selector, text)
}

// follow takes a link by keyboard, and waits for the screen with a heading.
func (s *site) follow(link, heading string) {
	s.Helper()
	s.await(fmt.Sprintf("document.querySelector(%q)", link))
	s.tabTo(link).press("Enter")
	s.see("h1", heading)
}

func (s *site) open(section, heading string) {
	s.Helper()
	s.eval(fmt.Sprintf("location.hash = %q", "#/"+section))
	s.see("h1", heading)
}

// reload waits until the old document has gone.
func (s *site) reload() {
	s.eval("window.isOld = true")
	s.do("Page.reload", nil)
	s.await("!window.isOld && document.querySelector('h1')")
}

func (s *site) signIn(token string) {
	s.tabTo("#sign").press("Enter")
	s.enter(token).press("Enter")
}

// fill sets a field of the open dialog that cannot be typed into as text.
func (s *site) fill(name, value string) {
	s.eval(fmt.Sprintf("document.querySelector('dialog[open] [name=%s]').value = %q", name, value))
}

// look checks what must hold of every screen, and takes its picture.
func (s *site) look(name string) {
	s.Helper()
	s.await(fmt.Sprintf("document.documentElement.scrollWidth <= %d", s.width))
	s.await(`[...document.querySelectorAll(".card")].every((card) => card.scrollWidth <= card.clientWidth)`)
	s.await(`!document.querySelector(":is(main, dialog, #news) :is(img, u)") && document.title.endsWith("keeptil")`)
	s.await(`!/\b0 B\b/.test(document.body.innerText)`)
	s.shoot(fmt.Sprint(name, "-", s.width))
}

// saved waits for a download.
func (s *site) saved(pattern string) string {
	s.Helper()
	var found []string
	for deadline := time.Now().Add(browserPatience); len(found) == 0 && time.Now().Before(deadline); time.Sleep(25 * time.Millisecond) {
		found, _ = filepath.Glob(filepath.Join(s.downloads, pattern))
	}
	if len(found) != 1 {
		s.Fatalf("the downloads are %q", found)
	}
	text, err := os.ReadFile(found[0])
	s.must(err)
	return string(text)
}

func (s *site) wantNoFaults() {
	s.Helper()
	for _, url := range s.requests {
		if !strings.HasPrefix(url, s.url) && !strings.HasPrefix(url, "data:") {
			s.Errorf("the page loads %s", url)
		}
	}
	if len(s.faults) > 0 || len(s.requests) == 0 {
		s.Errorf("after %d requests, the faults are %v", len(s.requests), s.faults)
	}
}
