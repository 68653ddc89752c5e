package redis_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

const archivedRule = `
  - {name: runs, match: "run_*", ttl: 30d, archive: {to: cold}}`

func startArchived(t *testing.T, rules string) (site, *storetest.Bench) {
	s := siteOf(t, testserver.Redis(t, "redis-server"))
	return s, bench(t, policy(s.nodes[0].URL(), rules)+storetest.Archives(t))
}

func archived(b *storetest.Bench) (lines []string) {
	found, _ := b.Archived(archive.Query{})
	for _, f := range found {
		lines = append(lines, string(f.ID)+" "+string(f.Data))
	}
	return lines
}

func TestKeysAreCopiedShortlyBeforeTheyExpireAndAgainWhenChanged(t *testing.T) {
	t.Parallel()
	s, b := startArchived(t, archivedRule)
	s.put("run_near", 2*time.Hour, 0)
	s.put("run_far", 4*time.Hour, 0)
	s.put("run_bare", none, 0)
	s.put("other", time.Hour, 0)
	wantDone(t, b.MustApply(), map[string]int64{"runs": 1, "runs.archive": 1})
	due := line(t, b.MustApply(), "runs.archive").Due.Items
	if due != 0 {
		t.Errorf("%d keys are due again", due)
	}
	s.do("set", "run_near", "changed", "keepttl")
	wantDone(t, b.MustApply(), map[string]int64{"runs.archive": 1})
	want := []string{`run_near {"type":"string","value":"planted-payload"}`, `run_near {"type":"string","value":"changed"}`}
	diff := cmp.Diff(want, archived(b))
	if diff != "" {
		t.Error(diff)
	}

	s.do("del", "run_near")
	b.MustRestore(archive.Query{})
	got := s.Get(t.Context(), "run_near").Val()
	if got != "changed" {
		t.Errorf("the restored value is %q", got)
	}
}

func TestShortWindowIsGivenOnlyToWhatWasCopied(t *testing.T) {
	t.Parallel()
	s := siteOf(t, testserver.Redis(t, "redis-server"))
	s.put("run_1", none, 0)
	writes := 0
	text := policy(s.nodes[0].URL(), strings.Replace(archivedRule, "30d", "1h", 1)) + storetest.Archives(t)
	b := intercepted(t, text, storetest.Checked, func() {
		writes++
		s.do("set", "run_1", fmt.Sprint("write ", writes))
	})
	b.MustApply()
	s.wantTTL("run_1", time.Hour)
	wantText(t, strings.Join(archived(b), "\n"), s.Get(t.Context(), "run_1").Val())
}

func TestPauseThatOutlastsAKeyIsAGap(t *testing.T) {
	t.Parallel()
	s, b := startArchived(t, strings.Replace(archivedRule, "cold", "cold, before: 1s", 1))
	s.put("run_1", 4*time.Minute, 0)
	b.MustApply()
	b.MustApply()
	b.SetNow(time.Now().Add(4*time.Minute + 30*time.Second))
	wantFailure(t, b, "gap in archive cold")
	_, caveats := b.Archived(archive.Query{})
	if len(caveats.Gaps) != 1 {
		t.Errorf("the archive's caveats are %+v", caveats)
	}
}

func TestEveryTypeComesBackExactly(t *testing.T) {
	eachProgram(t, func(t *testing.T, program string) { roundTrip(siteOf(t, testserver.Redis(t, program))) })
}

func roundTrip(s site) {
	t, ctx := s.t, s.t.Context()
	b := bench(t, policy(s.user(restoreACL), archivedRule)+storetest.Archives(t))
	const binary = "\xff\x00\"<\n"
	s.do("set", "run_"+binary, binary)
	s.do("set", "run_empty", "")
	s.do("set", "run_prefixed", "base64:AA==")
	s.do("zadd", "run_zset", "-inf", "least")
	s.do("xadd", "run_drained", "maxlen", 0, "*", "f", "v")
	pipe := s.Pipeline()
	for i := range 1500 {
		text := fmt.Sprint(binary, i)
		pipe.RPush(ctx, "run_list", text)
		pipe.SAdd(ctx, "run_set", text)
		pipe.HSet(ctx, "run_hash", text, i)
		pipe.Do(ctx, "zadd", "run_zset", float64(i)/3, text)
		pipe.Do(ctx, "xadd", "run_stream", fmt.Sprint(i+1, "-7"), "z", text, "a", i, "z", "again")
	}
	_, err := pipe.Exec(ctx)
	must(t, err)
	values := func() string {
		return fmt.Sprint(s.Get(ctx, "run_"+binary), s.Get(ctx, "run_empty"), s.Get(ctx, "run_prefixed"), s.LRange(ctx, "run_list", 0, -1),
			s.SMembersMap(ctx, "run_set"), s.HGetAll(ctx, "run_hash"), s.ZRangeWithScores(ctx, "run_zset", 0, -1),
			s.Do(ctx, "xrange", "run_stream", "-", "+"), s.Type(ctx, "run_drained"), s.XLen(ctx, "run_drained"))
	}
	before, keys := values(), s.keys()
	for _, key := range keys {
		s.do("expire", key, 3600)
	}
	wantDone(t, b.MustApply(), map[string]int64{"runs.archive": 9})
	for _, key := range keys {
		s.do("del", key)
	}
	restored := b.MustRestore(archive.Query{})
	if restored.Written != 9 || values() != before {
		t.Errorf("the restore gave %+v, and the same values: %v", restored.Restored, values() == before)
	}

	for _, key := range keys {
		s.do("set", key, "newer")
	}
	restored = b.MustRestore(archive.Query{})
	if restored.Written != 0 || restored.Present != 9 {
		t.Errorf("a restore over newer keys gave %+v", restored.Restored)
	}
	for _, key := range keys {
		got := s.Get(ctx, key).Val()
		if got != "newer" {
			t.Errorf("%q became %q", key, got)
		}
	}
}
