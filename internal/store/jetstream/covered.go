package jetstream

import (
	"context"
	"errors"

	"github.com/keeptil/keeptil/internal/retention"
)

// covered is a stream with the rule that covers it.
type covered struct {
	*stream
	rule *rule
}

// cover gives a stream its rule. A restored stream has none, whatever its name: it has a stage of its own.
func (c *Config) cover(s *stream) covered {
	if s.isRestored() {
		return covered{stream: s}
	}
	return covered{s, c.ruleFor(s.Name)}
}

// streamFilter picks streams by their name and their rule, which is nil for one that none covers.
type streamFilter func(name string, r *rule) bool

func hasRule(_ string, r *rule) bool    { return r != nil }
func hasArchive(_ string, r *rule) bool { return r.archived() }
func hasLimits(_ string, r *rule) bool  { return r.setsLimits() }

// readStream waits only once for a stream that is down, since all the others wait meanwhile.
func (s *store) readStream(ctx context.Context, name string) (*stream, error) {
	if err := s.unreadable[name]; err != nil {
		return nil, err
	}
	found, err := s.stream(ctx, name)
	s.unreadable[name] = err
	return found, err
}

// chosen reads a stream. It returns nil for one that is not wanted, or does not exist.
func (s *store) chosen(ctx context.Context, name string, wanted streamFilter) (*covered, error) {
	if isMarker(name) || !wanted(name, s.ruleFor(name)) {
		return nil, nil
	}
	found, err := s.readStream(ctx, name)
	if err != nil || found == nil {
		return nil, err
	}
	c := s.cover(found)
	if c.rule != s.ruleFor(name) && !wanted(name, c.rule) {
		return nil, nil
	}
	return &c, nil
}

// streams reads the wanted streams, all or none. It is for answers that must be whole, such as evidence.
func (s *store) streams(ctx context.Context, wanted streamFilter) ([]covered, error) {
	names, err := s.streamNames(ctx)
	if err != nil {
		return nil, err
	}
	var all []covered
	for _, name := range names {
		c, err := s.chosen(ctx, name, wanted)
		if err != nil {
			return nil, err
		}
		if c != nil {
			all = append(all, *c)
		}
	}
	return all, nil
}

// visit works on each wanted stream. One that fails does not stop the others.
func (s *store) visit(ctx context.Context, run retention.Run, wanted streamFilter, work func(covered) error) error {
	names, err := s.streamNames(ctx)
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := s.visitOne(ctx, run, name, wanted, work); err != nil {
			return err
		}
	}
	return nil
}

func (s *store) visitOne(ctx context.Context, run retention.Run, name string, wanted streamFilter, work func(covered) error) error {
	c, err := s.chosen(ctx, name, wanted)
	if c != nil {
		err = work(*c)
	}
	return s.failStream(ctx, run, name, err)
}

// failStream turns one stream's fault into a failure of the run that stops nothing else. It returns an error that is not that stream's alone.
func (s *store) failStream(ctx context.Context, run retention.Run, name string, err error) error {
	if err == nil || errors.Is(err, retention.ErrEnough) || ctx.Err() != nil || !s.conn.IsConnected() {
		return err
	}
	run.Failf("stream_failed", "stream %s: %v", name, err)
	return nil
}

// planned reads the stream of a batch. It returns nil unless that is still the stream that was planned.
func (s *store) planned(ctx context.Context, batch retention.Batch) (*covered, error) {
	found, err := s.stream(ctx, batch.Scope)
	if err != nil || found == nil || found.version() != batch.Items[0].Version {
		return nil, err
	}
	return new(s.cover(found)), nil
}
