package redis_test

import (
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/store/redis"
)

func TestInitGuessesOnlyWhatIsTemporary(t *testing.T) {
	t.Parallel()
	s, b := start(t, "redis-server", bothRules)
	const id, otherID = "0b5f1e2c-abcd-4f6a-9d3e-7c1a2b3c4d5e", "fa5f1e2c-77cd-4f6a-9d3e-7c1a2b3c4d5f"
	lasting := strings.Fields(`_kombu.binding.celery _kombu.binding.results shop:_kombu.binding.cache_tasks unacked unacked_index unacked_mutex
		queues queue:default schedule retry dead processes stat:processed stat:failed:2030-01-01
		rq:queues rq:job:` + id + ` rq:finished:default bull:mail:17 bull:cache:meta bull:mail:id
		dramatiq:results.msgs dramatiq:__heartbeats__ resque:queues resque:stat:processed
		lock:session:7 order:7:lock counter:visits page:7:count config:site feature_flags:new_cart
		user:7 user:8 user:ann:theme warm:cache:17 warm:cache:meta tmp:lock:7`)
	temporary := []string{
		"celery-task-meta-" + id, "celery-taskset-meta-" + id, "session:ann", "sess:Zx81kQp0", "cache:user:7:count", "session_id:7",
		id + ":session", otherID + ":session", "ann:cart", "7_history", "user:7:cart", "tenant:7:result:x", "draft:1",
	}
	for _, key := range append(temporary, lasting...) {
		s.put(key, none, 9*day)
	}
	for _, queue := range []string{"celery", "celery\x06\x163", "results", "mail:7", "warm:cache:wait"} {
		s.do("rpush", queue, "job")
		lasting = append(lasting, queue)
	}
	s.do("xadd", "log:7", "*", "job", "1")
	s.put("draft:2", time.Hour, 0)
	s.put("draft:3", time.Hour, 0)
	s.put("otp:1", none, 0)
	s.put("otp:2", 90*day, 0)

	plain, guessed := b.Drafted(redis.Kind, s.nodes[0].URL())
	s.wantIdle("user:7", 9*day)
	wantText(t, plain, "Celery's own: 8 keys", `match: "*:session"`, "log:*: 1 key, 1 without an expiry. No rule, since some look like streams")
	b.Load(guessed).MustApply()
	for _, key := range append(lasting, "log:7") {
		s.wantTTL(key, none)
	}
	for _, key := range temporary {
		s.wantTTL(key, 30*day)
	}
	s.wantTTL("otp:2", 90*day)
	if t.Failed() {
		t.Log(plain)
	}
}
