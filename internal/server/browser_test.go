package server

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// object is the parameters of a DevTools command.
type object map[string]any

// browser drives one tab of headless Chromium, over the DevTools protocol on a pipe.
type browser struct {
	*fixture
	commands, replies *os.File
	reader            *bufio.Reader
	session           string
	lastID            int
	// requests has every URL that the tab asked for, and faults its uncaught errors and policy violations.
	requests, faults []string
}

const browserPatience = 2 * time.Minute

func (r *fixture) openBrowser() *browser {
	r.Helper()
	program := testserver.Need(r.T, "chromium")
	// Its helpers write there a little longer than it lives, which would fail t.TempDir's cleanup.
	profile, err := os.MkdirTemp("", "keeptil-chromium-")
	r.must(err)
	args := strings.Fields(`--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update
		--disable-sync --disable-dev-shm-usage --hide-scrollbars --remote-debugging-pipe`)
	args = append(args, "--user-data-dir="+profile, "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox")
	}
	itsInput, commands, err := os.Pipe()
	r.must(err)
	replies, itsOutput, err := os.Pipe()
	r.must(err)
	cmd := exec.Command(program, args...)
	cmd.ExtraFiles = []*os.File{itsInput, itsOutput}
	r.must(errors.Join(cmd.Start(), itsInput.Close(), itsOutput.Close()))
	r.Cleanup(func() {
		// It exits when its pipe closes.
		defer time.AfterFunc(10*time.Second, func() { _ = cmd.Process.Kill() }).Stop()
		_, _, _, _ = commands.Close(), replies.Close(), cmd.Wait(), os.RemoveAll(profile)
	})
	b := &browser{fixture: r, commands: commands, replies: replies, reader: bufio.NewReader(replies)}
	target := decoded[struct{ TargetID string }](r, b.do("Target.createTarget", object{"url": "about:blank"}))
	b.session = decoded[struct{ SessionID string }](r, b.do("Target.attachToTarget", object{"targetId": target.TargetID, "flatten": true})).SessionID
	for _, domain := range []string{"Runtime", "Network", "Log"} {
		b.do(domain+".enable", nil)
	}
	b.do("Emulation.setFocusEmulationEnabled", object{"enabled": true})
	return b
}

// do returns a command's result as JSON.
func (b *browser) do(method string, params object) string {
	b.Helper()
	b.lastID++
	command, err := json.Marshal(struct {
		ID      int    `json:"id"`
		Method  string `json:"method"`
		Params  object `json:"params,omitempty"`
		Session string `json:"sessionId,omitempty"`
	}{b.lastID, method, params, b.session})
	b.must(err)
	_, err = b.commands.Write(append(command, 0))
	b.must(errors.Join(err, b.replies.SetReadDeadline(time.Now().Add(browserPatience))))
	for {
		line, err := b.reader.ReadBytes(0)
		b.must(err)
		got := decoded[struct {
			ID            int
			Method        string
			Result, Error json.RawMessage
			Params        struct {
				Request struct{ URL string }
				Entry   struct{ Source string }
			}
		}](b.fixture, string(bytes.TrimSuffix(line, []byte{0})))
		switch {
		case got.Error != nil:
			b.Fatalf("%s: %s", method, got.Error)
		case got.ID == b.lastID:
			return string(got.Result)
		case got.Method == "Network.requestWillBeSent":
			b.requests = append(b.requests, got.Params.Request.URL)
		case got.Method == "Runtime.exceptionThrown" || got.Params.Entry.Source == "security":
			b.faults = append(b.faults, string(line))
		}
	}
}

// eval returns a script's value as text.
func (b *browser) eval(script string) string {
	b.Helper()
	result := b.do("Runtime.evaluate", object{"expression": "String(" + script + ")"})
	return decoded[struct{ Result struct{ Value string } }](b.fixture, result).Result.Value
}

func (b *browser) await(condition string) {
	b.Helper()
	for deadline := time.Now().Add(browserPatience); b.eval("Boolean("+condition+")") != "true"; time.Sleep(25 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.Fatalf("%s never holds (%v) on this page:\n%s", condition, b.faults, b.eval("document.body.innerText"))
		}
	}
}

// see waits for some text to be shown in an element.
func (b *browser) see(selector, text string) {
	b.Helper()
	b.await(fmt.Sprintf("document.querySelector(%q)?.checkVisibility() && document.querySelector(%[1]q).innerText.includes(%q)", selector, text))
}

func (b *browser) press(key string) {
	b.Helper()
	event := object{"type": "keyDown", "key": key, "windowsVirtualKeyCode": map[string]int{"Tab": 9, "Enter": 13, "Escape": 27}[key]}
	if key == "Enter" {
		event["text"] = "\r"
	}
	b.do("Input.dispatchKeyEvent", event)
	event["type"] = "keyUp"
	b.do("Input.dispatchKeyEvent", event)
}

// tabTo presses Tab until an element has the focus.
func (b *browser) tabTo(selector string) *browser {
	b.Helper()
	for presses := 0; b.eval(fmt.Sprintf("document.activeElement.matches(%q)", selector)) != "true"; presses++ {
		b.press("Tab")
		if presses > 60 {
			b.Fatalf("the keyboard cannot reach %s", selector)
		}
	}
	return b
}

func (b *browser) enter(text string) *browser {
	b.do("Input.insertText", object{"text": text})
	return b
}

func (b *browser) resize(width, height int) {
	b.do("Emulation.setDeviceMetricsOverride", object{"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false})
}

// shoot saves a screenshot in the folder that KEEPTIL_SCREENSHOTS names, if it names one.
func (b *browser) shoot(name string) {
	b.Helper()
	dir := os.Getenv("KEEPTIL_SCREENSHOTS")
	if dir != "" {
		shot := decoded[struct{ Data []byte }](b.fixture, b.do("Page.captureScreenshot", object{"captureBeyondViewport": true}))
		b.must(os.WriteFile(filepath.Join(dir, name+".png"), shot.Data, 0o600))
	}
}
