package bench

import (
	"fmt"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/localserver"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

const scanIntoPipe = `redis-cli "$@" --scan --pattern 'run_context_*' | awk '{ printf "EXPIRE %s 2592000\r\n", $0 }' | redis-cli "$@" --pipe`

// countWindows counts the rule's keys that expire in about 30 days, and the other keys that never do.
const countWindows = `local cursor, capped, untouched = '0', 0, 0
repeat
	local page = redis.call('SCAN', cursor, 'COUNT', 1000)
	cursor = page[1]
	for _, key in ipairs(page[2]) do
		local ttl = redis.call('TTL', key)
		if key:find('^run_context_') then
			if ttl > 2588400 and ttl <= 2592000 then capped = capped + 1 end
		elseif ttl == -1 then untouched = untouched + 1 end
	end
until cursor == '0'
return {capped, untouched}`

// onRedis gives work a new server whose keys have no TTL, and checks what it did. It returns the server's slowest command.
func onRedis(t *testing.T, keys int, work func(*testserver.RedisServer)) (slowest time.Duration) {
	server := testserver.Redis(t, "redis-server", "enable-debug-command local", "slowlog-log-slower-than 200", "slowlog-max-len 100000")
	defer server.Process.Kill()
	server.Must("debug", "populate", keys, "run_context_5f0c7e1a", 100)
	server.Must("debug", "populate", keys/100, "settings", 100)
	server.Must("slowlog", "reset")
	work(server)
	commands, err := server.SlowLogGet(t.Context(), -1).Result()
	must(t, err)
	for _, command := range commands {
		slowest = max(slowest, command.Duration)
	}
	same(t, "keys with the window, and other keys without", fmt.Sprint(server.Must("eval", countWindows, 0).Val()), fmt.Sprint([]int{keys, keys / 100}))
	return slowest
}

func TestRedis(t *testing.T) {
	keys := scaled(t, 1_000_000)
	testserver.Need(t, "redis-cli")
	var baseline, ours cost
	onRedis(t, keys, func(server *testserver.RedisServer) {
		cmd := exec.CommandContext(t.Context(), "bash", "-o", "pipefail", "-c", scanIntoPipe, "bash", "-h", localserver.Host, "-p", server.Port)
		cmd.Env = append(os.Environ(), "REDISCLI_AUTH="+testserver.Password)
		baseline = measure(t, cmd)
	})
	slowest := onRedis(t, keys, func(server *testserver.RedisServer) {
		p := newProject(t, "redis", `stores: {memory: {kind: redis, url: %q, keys: [{name: runs, match: "run_context_*", ttl: 30d}]}}`, server.URL())
		var done int
		ours, done = p.apply()
		same(t, "keys reported as done", done, keys)
		p.verifyLog()
	})
	printRow(fmt.Sprintf("Redis: a fixed window on %s keys", count(keys)), ours, baseline.of("`redis-cli --scan` into `--pipe`"),
		speed(ours, baseline, 0.5), longest("command", slowest, 10*time.Millisecond), memory(ours, 128))
}
