package jetstream

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/restored"
)

// deadlinesKey is in a restored stream's metadata.
const deadlinesKey = "keeptil.restored.until"

func (s *stream) isRestored() bool { return s.Metadata[restoredKey] != "" }

// restoredNames finds the restored streams, whatever they are called, by the subjects on which they listen.
func (s *store) restoredNames(ctx context.Context) ([]string, error) {
	names, err := s.streamNamesOn(ctx, restoreSubjectPrefix+">")
	return slices.DeleteFunc(names, func(name string) bool {
		found, _ := s.readStream(ctx, name) // one that cannot be read stays in the list, and its stage reports that
		return found != nil && !found.isRestored()
	}), err
}

// restoredStream is a stream that `archive restore` made.
type restoredStream struct {
	*stream
	deadlines restored.Deadlines
}

func (s *stream) asRestored() restoredStream {
	return restoredStream{s, restored.ParseDeadlines(s.Metadata[deadlinesKey])}
}

// origin is where and when a restored message was first published, and when it was archived.
type origin struct {
	stream              string
	published, archived time.Time
}

// originOf reports false for a message that no restore wrote.
func originOf(m message) (origin, bool) {
	stream, _, hasID := strings.Cut(m.header.Get(idHeader), "/")
	published, err := time.Parse(time.RFC3339Nano, m.header.Get(timeHeader))
	archived, _ := time.Parse(time.RFC3339Nano, m.header.Get(archivedHeader)) // without it, the earlier time stands in
	return origin{stream, published, cmp.Or(archived, published)}, hasID && err == nil
}

// obstacle says why no message of the stream may go, if someone has made it their own.
func (r restoredStream) obstacle() string {
	switch {
	case r.Sealed:
		return "stream " + r.Name + " is sealed"
	case r.DenyDelete:
		return "stream " + r.Name + " has deny_delete"
	case !slices.Equal(r.Subjects, []string{restoreSubject(r.Name) + ">"}) || len(r.Sources) > 0:
		return "stream " + r.Name + " has been given other subjects or sources since the restore"
	case len(r.deadlines.Spans) == 0:
		return restored.NoEnd + ", so delete stream " + r.Name + " when you are done with it"
	}
	return ""
}

// copyOf describes a message for both Inspect and the plan. A hold reaches it by its new name or its old one.
func (r restoredStream) copyOf(m message) restored.Copy {
	c := restored.Copy{Names: r.names(m), Until: r.deadlines.Of(m.seq), Obstacle: r.obstacle()}
	from, isCopy := originOf(m)
	if !isCopy {
		c.Times = retention.Times{Created: m.time, LastActivity: m.time, Deleted: m.time}
		c.Obstacle = cmp.Or(c.Obstacle, "no restore wrote it to stream "+r.Name)
		return c
	}
	// The server does not tell when it dropped the original. It was not before the archiving, from which the archive counts too.
	c.Times = retention.Times{Created: from.published, LastActivity: from.published, Deleted: from.archived}
	var until time.Time
	if isBucket(from.stream) { // the next version may not have been restored
		until = retention.StillCurrent
	}
	c.Names = append(c.Names,
		retention.Name{Text: r.name(m), Time: from.published, Until: until},
		retention.Name{Text: from.stream + "/" + m.subject, Time: from.published, Until: until})
	return c
}

// decide gives a message's item.
func (r restoredStream) decide(run retention.Run, m message) retention.Item {
	c := r.copyOf(m)
	return c.Decide(run, retention.Item{ID: rangeID(r.Name, m.seq, m.seq), Version: r.version(), Time: c.Times.Created, Bytes: new(r.size(m)), Data: storekit.Encode(span{m.seq})})
}
