package redis

import (
	"context"
	"slices"
	"strings"

	goredis "github.com/redis/go-redis/v9"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/retry"
	"github.com/keeptil/keeptil/internal/storekit/personal"
)

// FindText implements retention.Features. It reads every key, and names a place by its keys' prefix.
func (s *store) FindText(ctx context.Context, _ retention.Run, people retention.People, found func(retention.Mention)) (retention.Method, error) {
	read := retention.Method{
		How:         "read the name and the value of every key on each primary",
		NotObserved: []string{"replicas", "RDB and AOF files", "the server's other databases", "values that are compressed, encoded or of a module's type"},
	}
	mention := func(what, key string) {
		found(retention.Mention{Place: what + " of keys " + prefixOf(people.Redact(key)) + "*", Items: 1})
	}
	denied := false
	isDenied := func(err error) bool {
		denied = denied || goredis.IsPermissionError(err)
		return goredis.IsPermissionError(err)
	}
	err := s.eachScanned(ctx, "", func(_ *goredis.Client, keys []string) error {
		ttls, err := timeToLive.ask(ctx, s.client, keys, isDenied)
		if err != nil {
			return err
		}
		var readable []string
		for i, key := range keys {
			if people.MentionedIn(key) {
				mention("names", key)
			}
			if ttls[i] != missing {
				readable = append(readable, key)
			}
		}
		mentioning, err := retry.Value(ctx, rereading, func() ([]string, error) { return s.keysMentioning(ctx, people, readable) })
		for _, key := range mentioning {
			mention("values", key)
		}
		return err
	})
	if denied {
		read.NotObserved = append(read.NotObserved, "the values of keys that the user may not read")
	}
	return read, err
}

func (s *store) keysMentioning(ctx context.Context, people retention.People, keys []string) (mentioning []string, err error) {
	mentions := func(text retention.Bytes) bool { return personal.MentionedInJSON(people, text) }
	err = s.eachValue(ctx, keys, func(key string, v value) error {
		if slices.ContainsFunc(v.texts(), mentions) {
			mentioning = append(mentioning, key)
		}
		return nil
	})
	return mentioning, err
}

// texts lists all the strings in a value.
func (v value) texts() []retention.Bytes {
	texts := append(slices.Clone(v.Items), v.Dump)
	if v.Value != nil {
		texts = append(texts, *v.Value)
	}
	pairs := slices.Clone(v.Pairs)
	for _, e := range v.Entries {
		pairs = append(pairs, e.Fields...)
	}
	for _, p := range pairs {
		texts = append(texts, p[:]...)
	}
	return texts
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
