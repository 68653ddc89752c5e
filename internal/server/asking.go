package server

import (
	"context"
	"net/http"
	"strings"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/inspect"
	"github.com/keeptil/keeptil/internal/retention"
)

// These routes read the stores afresh, as `keeptil explain` and `keeptil prove --out` do.

type explainQuery struct {
	Store string `query:"store" required:"true"`
	Item  string `query:"item" required:"true" doc:"Named as for a hold. A digest takes a write token"`
}

func (s *Server) explain(ctx context.Context, query *explainQuery) (story *inspect.Story, err error) {
	e := s.engineOf(ctx)
	stores, err := e.Policy.Select(query.Store)
	if err != nil {
		return nil, err
	}
	if strings.TrimSpace(query.Item) == "" {
		return nil, retention.Usagef("the item's name is empty")
	}
	if audit.IsDigest(query.Item) && !canWrite(ctx) {
		return nil, refuse(http.StatusForbidden, "a digest can stand for a person who is held, so looking one up needs a write token")
	}
	named, err := s.loadNamed(ctx)
	if err != nil {
		return nil, err
	}
	if canWrite(ctx) {
		named = retention.People{}
	}
	err = s.whileReading(ctx, stores, func() (err error) {
		story, err = inspect.Explain(ctx, e, stores[0], query.Item)
		return err
	})
	if err != nil {
		reply := s.replyFor(err)
		if reply.status == http.StatusInternalServerError {
			return nil, refuse(http.StatusBadGateway, "store %s could not be read: %s", query.Store, redacted(named, reply.Message))
		}
		return nil, reply
	}
	for i, keeper := range story.KeptBy {
		story.KeptBy[i].Name = redacted(named, keeper.Name)
	}
	for i, detail := range story.Details {
		story.Details[i] = redacted(named, detail)
	}
	return story, nil
}

func redacted(named retention.People, text string) string {
	if named.Len() == 0 {
		return text
	}
	return named.Redact(text)
}

type evidenceQuery struct {
	Format string `query:"format" enum:"html,json" default:"html" doc:"A page, or a bundle. Both are signed"`
	From   string `query:"from" doc:"List past breaches from this time on"`
	To     string `query:"to" doc:"List past breaches up to this time"`
	Names  bool   `query:"names" doc:"Name the items, in place of their digests. It takes a write token"`
}

func (s *Server) getEvidence(ctx context.Context, query *evidenceQuery) (*download, error) {
	file := newDownload("evidence", query.Format)
	var err error
	file.Body, err = s.evidence(ctx, query)
	if err != nil {
		return nil, s.replyFor(err)
	}
	return file, nil
}

// evidence signs only what it has just seen itself, and none of the scheduler's checks.
func (s *Server) evidence(ctx context.Context, query *evidenceQuery) (file []byte, err error) {
	env := &s.engineOf(ctx).Env
	from, to, err := parsePeriod(query.From, query.To)
	switch {
	case err != nil:
		return nil, retention.UsageError{Err: err}
	case !to.IsZero() && to.Before(from):
		return nil, retention.Usagef("to is before from, so the period is empty")
	case query.Names && !canWrite(ctx):
		return nil, refuse(http.StatusForbidden, "evidence with the items' names needs a write token")
	case len(env.Policy.Obligations) == 0:
		return nil, refuse(http.StatusNotFound, "the policy states no obligations, so there is nothing to prove")
	}
	sign := inspect.Evidence
	if query.Names {
		sign = inspect.EvidenceWithNames
	}
	defer s.wakeScheduler()
	err = s.whileReading(ctx, env.Policy.Stores, func() error {
		report, err := inspect.Prove(ctx, env, from, to)
		if err == nil {
			file, err = sign(ctx, env, report, query.Format == "html")
		}
		return err
	})
	return file, err
}
