package redis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/draft"
	"github.com/keeptil/keeptil/internal/storekit/personal"
)

const (
	sampledKeys     = 20_000
	draftedFamilies = 20
	guessedTTL      = 30 * retention.Day
)

// family counts the sampled keys that are alike.
type family struct {
	keys, immortal int
	// lasting says what some of them seem to be, if that must not expire.
	lasting string
}

// survey is what init has seen of a database.
type survey struct {
	keys int
	// families has the keys by their shape, and systems those of job queues by the system's name.
	families, systems map[string]family
	// lives has the TTL of each key that has one.
	lives map[string]time.Duration
	// lasting has the keys that have no expiry and must get none, with what they seem to be.
	lasting  map[string]string
	personal []string
}

func discover(ctx context.Context, address string, _ config.Environment) ([]config.Draft, error) {
	var e endpoint
	// Without a scheme, an address may be of any kind.
	if !strings.Contains(address, "://") || e.URL.UnmarshalText([]byte(address)) != nil || schemes[e.URL.first().Scheme()] == "" {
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
	seen := &survey{families: map[string]family{}, systems: map[string]family{}, lives: map[string]time.Duration{}, lasting: map[string]string{}}
	err = s.eachScanned(ctx, "", func(_ *goredis.Client, keys []string) error { return seen.addPage(ctx, s, keys) })
	w := draft.New("memory", e.URL.first(), "REDIS_URL")
	switch {
	case errors.Is(err, retention.ErrEnough):
		w.Comment("These figures are of the first %s.", count(seen.keys))
	case err != nil:
		return nil, err
	case seen.keys == 0:
		w.Comment("There is no key yet.")
	}
	seen.draft(w)
	done := w.Finish("keys")
	done.Text += personal.DraftMatches(seen.personal)
	return []config.Draft{done}, nil
}

func (v *survey) addPage(ctx context.Context, s *server, keys []string) error {
	ttls, err := timeToLive.ask(ctx, s.client, keys, goredis.IsPermissionError)
	if err != nil {
		return err
	}
	var bare []string
	for i, ttl := range ttls {
		switch ttl {
		case missing:
		case noExpiry:
			bare = append(bare, keys[i])
		default:
			v.lives[keys[i]] = time.Duration(min(ttl, storekit.Forever.Milliseconds())) * time.Millisecond
			v.add(keys[i], family{keys: 1})
		}
	}
	types, err := s.types(ctx, bare)
	if err != nil {
		return err
	}
	for i, key := range bare {
		v.add(key, family{keys: 1, immortal: 1, lasting: whyLasting(key, types[i])})
	}
	if v.keys >= sampledKeys {
		return retention.ErrEnough
	}
	return nil
}

func (v *survey) add(key string, one family) {
	v.keys++
	group, name := v.systems, jobSystemOf(key)
	if name == "" {
		group, name = v.families, shapeOf(key)
		v.personal = append(v.personal, personal.GuessMatch(key))
	} else if one.immortal > 0 {
		one.lasting = name + "'s own"
	}
	if one.lasting != "" {
		v.lasting[key] = one.lasting
	}
	all := group[name]
	group[name] = family{keys: all.keys + 1, immortal: all.immortal + one.immortal, lasting: max(all.lasting, one.lasting)}
}

func (f family) String() string {
	return fmt.Sprintf("%s, %d without an expiry", count(f.keys), f.immortal)
}

// looksTemporary goes by the keys' name, or by the expiry that most of them have.
func (f family) looksTemporary(shape string) bool {
	return temporaryUpTo(shape) >= 0 || f.immortal*2 < f.keys
}

// promise is 1 for a family that may get a rule, and otherwise 0.
func (f family) promise(shape string) int {
	if f.immortal > 0 && f.looksTemporary(shape) {
		return 1
	}
	return 0
}

func (v *survey) draft(w *draft.Writer) {
	for _, name := range slices.Sorted(maps.Keys(v.systems)) {
		w.Comment("%s's own: %s. No rule, since an expiry would lose jobs or the way to their queue.", name, v.systems[name])
	}
	rest := v.families[""]
	if rest.keys > 0 {
		w.Comment("With no prefix or suffix: %s", rest)
		delete(v.families, "")
	}
	// Those that may get a rule are the last to be left out.
	shapes := slices.SortedFunc(maps.Keys(v.families), func(a, b string) int {
		one, other := v.families[a], v.families[b]
		return cmp.Or(other.promise(b)-one.promise(a), other.immortal-one.immortal, other.keys-one.keys, strings.Compare(a, b))
	})
	if len(shapes) > draftedFamilies {
		w.Comment("%d rarer patterns are left out.", len(shapes)-draftedFamilies)
		shapes = shapes[:draftedFamilies]
	}
	// A key takes the first rule that matches it, so the narrower go first.
	slices.SortStableFunc(shapes, func(a, b string) int { return len(b) - len(a) })
	var guessed retention.Globs
	for _, shape := range shapes {
		pattern, err := retention.ParseGlob(shape)
		f := v.families[shape]
		if err != nil || f.immortal == 0 || retention.Printable(shape) != shape || storekit.Shadows(guessed, pattern) {
			w.Comment("%s: %s", shape, f)
			continue
		}
		against := v.againstGuess(pattern, f)
		if against != "" {
			w.Comment("%s: %s. No rule, since %s.", shape, f, against)
			continue
		}
		w.Comment("%s: %s", shape, f)
		w.Guess(shape, fmt.Sprintf("match: %s, ttl: %s", config.Quote(shape), retention.Span(v.ttlFor(pattern))))
		guessed = append(guessed, pattern)
	}
}

// againstGuess says why the keys of a pattern get no rule. It is empty if they get one.
func (v *survey) againstGuess(pattern retention.Glob, f family) string {
	lasting := f.lasting
	for key, what := range v.lasting {
		if pattern.Match(key) {
			lasting = max(lasting, what)
		}
	}
	switch {
	case lasting != "":
		return "some look like " + lasting
	case !f.looksTemporary(pattern.String()):
		return "nothing shows that they are temporary"
	}
	return ""
}

// ttlFor is never shorter than an expiry that the application has set.
func (v *survey) ttlFor(pattern retention.Glob) time.Duration {
	ttl := guessedTTL
	for key, life := range v.lives {
		if life > ttl && pattern.Match(key) {
			ttl = (life + retention.Day - 1).Truncate(retention.Day)
		}
	}
	return ttl
}
