package mongodb

import (
	"context"
	"fmt"

	"github.com/keeptil/keeptil/internal/retention"
)

// A field that no document has looks just like a misspelt one, which would pass for "nothing found". But keeptil can
// itself delete the last document that has it. So while it erases, a memo vouches for each field that it has seen.
// The memo stays only if the field has gone with those deletions.
const drainedFieldMemos = "drained field/"

// eachPersonalField tells of each field that `personal` names whether any document has it.
func (s *store) eachPersonalField(ctx context.Context, visit func(at keyField, memo string, exists bool) error) error {
	for _, e := range s.Personal {
		for _, field := range e.All() {
			at := keyField{e.Collection, fieldPath(field)}
			exists, err := s.db.has(ctx, at.collection, where(at.field, "$exists", true))
			if err != nil {
				return err
			}
			if err := visit(at, fmt.Sprintf("%s%q %q", drainedFieldMemos, at.collection, at.field), exists); err != nil {
				return err
			}
		}
	}
	return nil
}

// doubtPersonal says why the `personal` key cannot be trusted to find people, if there is a reason.
func (s *store) doubtPersonal(ctx context.Context, run retention.Run, catalog catalog) (doubt ruleDoubt, err error) {
	const unsearchable = "`personal` cannot be searched: "
	for _, name := range s.personalKey().collections() {
		doubt = catalog.doubtOf(name)
		if doubt.why != "" {
			doubt.why = unsearchable + doubt.why
			return doubt, nil
		}
	}
	doubt, err = s.doubtPersonalGridFS(ctx)
	if doubt.why != "" || err != nil {
		return doubt, err
	}
	drained, err := run.Memos.Load(ctx, drainedFieldMemos)
	if err != nil {
		return ruleDoubt{}, err
	}
	err = s.eachPersonalField(ctx, func(at keyField, memo string, exists bool) error {
		if exists || drained[memo] != "" || doubt.why != "" {
			return nil
		}
		isFilled, err := s.db.has(ctx, at.collection, and())
		if isFilled {
			doubt = ruleDoubt{unsearchable + fmt.Sprintf("no document in %s has the field %s", at.collection, at.field), "correct the field in `personal`"}
		}
		return err
	})
	return doubt, err
}

// vouchForFields comes before a stage deletes anything in a run that erases.
func (s *store) vouchForFields(ctx context.Context, run retention.Run) error {
	return s.saveForPresentFields(ctx, run, retention.FormatTime(run.Now))
}

// stopVouching comes after those deletions.
func (s *store) stopVouching(ctx context.Context, run retention.Run) error {
	return s.saveForPresentFields(ctx, run, "")
}

func (s *store) saveForPresentFields(ctx context.Context, run retention.Run, value string) error {
	if run.Erasing.Len() == 0 || len(s.Personal) == 0 {
		return nil
	}
	memos := map[string]string{}
	err := s.eachPersonalField(ctx, func(_ keyField, memo string, exists bool) error {
		if exists {
			memos[memo] = value
		}
		return nil
	})
	if err != nil {
		return err
	}
	return run.Memos.Save(ctx, memos)
}
