package server

import (
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/inspect"
	"github.com/keeptil/keeptil/internal/obligation"
)

type obligationRow struct {
	obligation.Result
	Stores  []string
	Checked time.Time
	Stale   []staleness
}

// obligationRows has the worst first.
func (v *view) obligationRows() (rows []obligationRow) {
	whole := v.proof()
	if whole.Report == nil {
		return nil
	}
	subjects := obligation.Subjects(v.policy.Policy)
	for _, result := range whole.Report.Obligations {
		row := obligationRow{Result: result, Checked: whole.checked[result.Name].At, Stale: whole.Stale[result.Name]}
		for _, subject := range subjects {
			if subject.Obligation.Name == result.Name {
				row.Stores = append(row.Stores, subject.Store.Name)
			}
		}
		rows = append(rows, row)
	}
	slices.SortStableFunc(rows, func(a, b obligationRow) int {
		return slices.Index(obligation.Verdicts, b.Verdict) - slices.Index(obligation.Verdicts, a.Verdict)
	})
	return rows
}

func (s *Server) obligationsScreen(ctx context.Context, _ *noInput) ([]obligationRow, error) {
	v, err := s.readView(ctx)
	if err != nil {
		return nil, err
	}
	return v.obligationRows(), nil
}

func (s *Server) obligationScreen(ctx context.Context, in *byName) (obligationRow, error) {
	rows, err := s.obligationsScreen(ctx, nil)
	if err != nil {
		return obligationRow{}, err
	}
	i := slices.IndexFunc(rows, func(row obligationRow) bool { return row.Name == in.Name })
	if i < 0 {
		return obligationRow{}, refuse(http.StatusNotFound, "the policy has no obligation named %q", in.Name)
	}
	return rows[i], nil
}

// question is the screen "Why is this still here?", with its answer once an item is named.
type question struct {
	Store string `query:"store"`
	Item  string `query:"item"`
}

type answer struct {
	question
	Stores []string
	Asked  time.Time
	Story  *inspect.Story
	Error  string
}

func (s *Server) explainScreen(ctx context.Context, in *question) (answer, error) {
	result := answer{question: *in, Stores: storeNames(s.current.Load().Policy)}
	if in.Item == "" || in.Store == "" {
		return result, nil
	}
	story, err := s.explain(ctx, &explainQuery{Store: in.Store, Item: in.Item})
	result.Story, result.Asked = story, s.now()
	if err != nil { // the form stays, so that the name can be corrected
		result.Error = s.replyFor(err).Message
	}
	return result, nil
}
