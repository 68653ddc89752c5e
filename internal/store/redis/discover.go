package redis

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	goredis "github.com/redis/go-redis/v9"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit/draft"
	"github.com/keeptil/keeptil/internal/storekit/personal"
)

const (
	sampledKeys     = 20_000
	draftedPrefixes = 20
)

// family counts the sampled keys with one prefix.
type family struct{ keys, immortal int }

func discover(ctx context.Context, address string, _ config.Environment) ([]config.Draft, error) {
	var e endpoint
	if e.URL.UnmarshalText([]byte(address)) != nil || schemes[e.URL.Scheme()] == "" {
		return nil, nil
	}
	if err := e.readURL(); err != nil {
		return nil, retention.Usagef("the address %w", err)
	}
	s, err := e.connect(ctx)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	families, seen := map[string]family{}, 0
	var guesses []string
	err = s.eachScanned(ctx, "", func(_ *goredis.Client, keys []string) error {
		ttls, err := timeToLive.ask(ctx, s.client, keys, goredis.IsPermissionError)
		for i, ttl := range ttls {
			guesses = append(guesses, personal.GuessMatch(keys[i]))
			prefix := prefixOf(keys[i])
			f := families[prefix]
			f.keys++
			if ttl == noExpiry {
				f.immortal++
			}
			families[prefix] = f
		}
		seen += len(keys)
		if err == nil && seen >= sampledKeys {
			return retention.ErrEnough
		}
		return err
	})
	w := draft.New("memory", e.URL, "REDIS_URL")
	switch {
	case errors.Is(err, retention.ErrEnough):
		w.Comment("These figures are of the first %s.", count(seen))
	case err != nil:
		return nil, err
	case seen == 0:
		w.Comment("There is no key yet.")
	}
	draftRules(w, families)
	done := w.Finish("keys")
	done.Text += personal.DraftMatches(guesses)
	return []config.Draft{done}, nil
}

func draftRules(w *draft.Writer, families map[string]family) {
	rest := families[""]
	if rest.keys > 0 {
		w.Comment("With no prefix: %s, %d without an expiry", count(rest.keys), rest.immortal)
		delete(families, "")
	}
	prefixes := slices.SortedFunc(maps.Keys(families), func(a, b string) int {
		return cmp.Or(families[b].immortal-families[a].immortal, families[b].keys-families[a].keys, strings.Compare(a, b))
	})
	if len(prefixes) > draftedPrefixes {
		w.Comment("%d rarer prefixes are left out.", len(prefixes)-draftedPrefixes)
		prefixes = prefixes[:draftedPrefixes]
	}
	// A key takes the first rule that matches it, so the narrower go first.
	slices.SortStableFunc(prefixes, func(a, b string) int { return len(b) - len(a) })
	for _, prefix := range prefixes {
		f := families[prefix]
		w.Comment("%s*: %s, %d without an expiry", prefix, count(f.keys), f.immortal)
		if f.immortal > 0 && retention.Printable(prefix) == prefix {
			w.Guess(prefix, "match: "+config.Quote(retention.EscapeGlob(prefix)+"*")+", ttl: 30d")
		}
	}
}

// prefixOf cuts a key after its first : or /, or else after the last separator before an id may start.
func prefixOf(key string) string {
	head := key[:min(len(key), exampleLength)]
	digit := strings.IndexAny(head, "0123456789@")
	if digit >= 0 {
		head = head[:digit]
	}
	end := strings.IndexAny(head, ":/")
	if end >= 0 {
		return head[:end+1]
	}
	return head[:strings.LastIndexAny(head, "_-.")+1]
}
