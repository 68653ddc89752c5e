package mongodb

import (
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/event"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

var (
	first  = []string{threadName(1), "events/1.0", "events/1.1"}
	second = []string{threadName(2), "events/2.0"}
)

// twoDue resets the world to two conversations that are due, and returns its contents.
func (w *world) twoDue() storetest.Contents {
	w.t.Helper()
	w.remove("threads", d())
	w.remove("events", d())
	w.conversation(1, 90, 80, 70)
	w.conversation(2, 90, 80)
	return w.contents()
}

// inAct calls before with each command that Act is about to send, as "delete events", until before returns true.
func (w *world) inAct(before func(command string) bool) {
	w.atStep = func(step storetest.Step) error {
		w.atCommand = nil
		if step.Call == storetest.Act {
			w.atCommand = func(e *event.CommandStartedEvent) {
				collection, _ := e.Command.Index(0).Value().StringValueOK()
				name := strings.Replace(e.CommandName, "findAndModify", "delete", 1) // FerretDB's way
				if before(name + " " + collection) {
					w.atStep, w.atCommand = nil, nil
				}
			}
		}
		return nil
	}
}

// before runs do once, ahead of the command in the given place.
func (w *world) before(place int, do func()) {
	w.inAct(func(string) bool {
		place--
		if place == -1 {
			do()
		}
		return place < 0
	})
}

// commands does a clean run and lists what Act sent.
func (w *world) commands() (sent []string) {
	w.twoDue()
	w.inAct(func(command string) bool {
		sent = append(sent, command)
		return false
	})
	w.applyRemoves(slices.Concat(first, second)...)
	w.atStep = nil
	return sent
}

// dieBefore abandons a run ahead of one of Act's commands. Nothing of Act runs after that, and no outcome is recorded.
func (w *world) dieBefore(place int) {
	w.t.Helper()
	died := false
	w.before(place, func() {
		w.atStep, w.atCommand, died = nil, nil, true
		runtime.Goexit() // each store has a goroutine of its own
	})
	w.Try(engine.ApplyRequest{})
	if !died {
		w.t.Fatal("the run did not die as planned")
	}
}

// arrive adds a message to conversation 1, and returns want with it.
func (w *world) arrive(want storetest.Contents) storetest.Contents {
	w.insert("events", w.message("new", 1, 1))
	want = maps.Clone(want)
	want["events/new"] = w.contents()["events/new"]
	return want
}

func (w *world) logged() (done int64) {
	for _, record := range w.Records() {
		if record.Type == audit.Outcome {
			done += record.Done.Items
		}
	}
	return done
}

func TestChildrenGoFirstAndAfterTheirCopy(t *testing.T) {
	w := newWorld(t, conversations)
	writes := slices.DeleteFunc(w.commands(), func(command string) bool { return strings.HasPrefix(command, "find") })
	want := []string{"insert keeptil_undo", "insert keeptil_undo", "delete events", "delete threads", "delete keeptil_undo", "delete keeptil_undo"}
	if w.db.FerretDB { // it takes one document at a time
		writes, want = slices.Compact(writes), slices.Compact(want)
	}
	if !slices.Equal(writes, want) {
		t.Errorf("got %q, want %q", writes, want)
	}
	if !slices.ContainsFunc(w.Records(), func(r audit.Record) bool { return r.Type == audit.Outcome && r.Facts["children"] == "3" }) {
		t.Error("the log does not count the three messages")
	}
}

func TestMessageArrivesAtEveryStep(t *testing.T) {
	w := newWorld(t, conversations)
	sent := w.commands()
	read, lastLook := slices.Index(sent, "find events"), slices.Index(sent, "delete keeptil_undo")-1
	for place := range lastLook + 1 {
		t.Logf("before command %d, %s", place, sent[place])
		want, logged := without(w.twoDue(), second...), w.logged()
		w.before(place, func() { want = w.arrive(want) })
		report := w.Try(engine.ApplyRequest{})
		w.requireContents(want)
		w.requireNoCopy()
		// Once messages were missing for a moment, the run says so.
		putBack := strings.Contains(report.Stores[0].Error, "put back whole, such as "+threadName(1))
		if putBack != (place > read) {
			t.Errorf("the run ended with %q", report.Stores[0].Error)
		}
		n := w.logged() - logged
		if n != 1 {
			t.Errorf("the log has %d conversations deleted, not 1", n)
		}
	}
}

func TestChangesInMidDeleteKeepTheConversation(t *testing.T) {
	w := newWorld(t, conversations+"\n    filter: {pinned: {$ne: true}}")
	for _, c := range []struct {
		before, collection, name string
		id                       any
		change                   []any
	}{
		{"delete events", "events", "events/1.0", "1.0", []any{"data.at", w.now.UnixNano()}},
		{"delete events", "events", "events/1.0", "1.0", []any{"data.at", w.ago(80).Unix()}},
		{"delete events", "threads", threadName(1), oid(1), []any{"name", "renamed"}},
		{"delete threads", "threads", threadName(1), oid(1), []any{"pinned", true}},
		{"delete threads", "threads", threadName(1), oid(1), []any{"created_at", w.now}},
	} {
		want := without(w.twoDue(), second...)
		w.inAct(func(command string) bool {
			if command == c.before {
				w.set(c.collection, c.id, c.change...)
				want[c.name] = w.contents()[c.name]
			}
			return command == c.before
		})
		report := w.Try(engine.ApplyRequest{})
		if report.Rules[0].Done.Items != 1 || !report.Any(engine.Failed) {
			t.Errorf("%v: %+v", c, report.Rules[0].Outcome)
		}
		w.requireContents(want)
	}
}

func TestLargeConversationIsPutBack(t *testing.T) {
	w := newWorld(t, conversations)
	w.conversation(1, 90)
	var messages []bson.D
	for i := range documentsAtOnce + 10 {
		messages = append(messages, w.message(fmt.Sprint(i), 1, 80))
	}
	messages[5] = append(messages[5], d("attachment", strings.Repeat("x", undoPartBytes+1000))...)
	w.insert("events", messages...)
	want := w.contents()
	w.inAct(func(command string) bool {
		if command == "delete threads" {
			want = w.arrive(want)
		}
		return command == "delete threads"
	})
	w.Try(engine.ApplyRequest{})
	got := w.contents()
	if !maps.Equal(got, want) || want["events/new"] == "" {
		t.Errorf("%d documents are left of %d", len(got), len(want))
	}
}
