package bucket

import (
	"context"
	"io"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit/personal"
)

func placeOf(by personal.Match, isObject bool) string {
	if isObject {
		return "objects " + by.Match.String()
	}
	return "versions and remains of " + by.Match.String()
}

func (s *store) find(ctx context.Context, run retention.Run, search retention.Search, found func(retention.Hit) error) (retention.Searched, error) {
	searched := retention.Searched{NotObserved: notObserved}
	for _, by := range s.Personal {
		searched.Places = append(searched.Places, placeOf(by, true), placeOf(by, false))
	}
	v := s.newSurvey(run)
	return searched, s.eachOf(ctx, search.People, func(e entry) error {
		hit, err := v.hit(ctx, search.People, e)
		if err == nil && search.WithData {
			file := personal.File{Name: retention.ID(s.nameOf(e.Key)), Version: e.ID, Modified: e.Modified, Size: e.Size}
			hit.Data, err = file.Export(s.opener(ctx, e))
		}
		if err != nil {
			return err
		}
		return found(hit)
	})
}

// opener is nil for an entry with no content that can be read.
func (s *store) opener(ctx context.Context, e entry) func() (io.ReadCloser, error) {
	if !e.isObject() {
		return nil
	}
	return func() (io.ReadCloser, error) { return s.bucket.Read(ctx, e.Key) }
}

func (s *store) findText(ctx context.Context, _ retention.Run, people retention.People, found func(retention.Mention)) (retention.Method, error) {
	method := retention.Method{How: "listed all names, and read the small text files", NotObserved: []string{personal.UnreadFiles, "the content of old versions"}}
	return method, s.eachEntry(ctx, retention.Everything(), func(e entry) error {
		file := personal.File{Name: retention.ID(s.nameOf(e.Key)), Size: e.Size}
		place, err := file.Mention(people, s.opener(ctx, e))
		if place != "" {
			found(retention.Mention{Place: place, Items: 1})
		}
		return err
	})
}
