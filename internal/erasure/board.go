package erasure

import (
	"context"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/personal"
)

// ServeIdentity is that of the memos in which the copies of `serve` share their results. No store can have it, since theirs have a colon.
const ServeIdentity = "serve"

// servedResults start the memos that can name an item. `serve` makes one again when it is missing.
var servedResults = []string{"board/run/", "board/copy/", "board/plan/", "board/forecast/", "board/proof/"}

// forgetServed drops the results that mention some people. It is here, since an apply by hand can end a request while no server runs.
func forgetServed(ctx context.Context, e *session.Env, people retention.People) error {
	memos := e.State.Memos(ServeIdentity)
	var keys []string
	for _, prefix := range servedResults {
		results, err := memos.Load(ctx, prefix)
		if err != nil {
			return err
		}
		for key, text := range results {
			if personal.MentionedInJSON(people, []byte(text)) {
				keys = append(keys, key)
			}
		}
	}
	return storekit.Forget(ctx, memos, keys...)
}
