package redis

import (
	"context"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	goredis "github.com/redis/go-redis/v9"
)

// info is the reply to INFO. Managed hosts allow it, and mostly block CONFIG.
type info map[string]string

func readInfo(ctx context.Context, node *goredis.Client) (info, error) {
	text, err := node.Info(ctx, "all").Result()
	if err != nil {
		return nil, fmt.Errorf("INFO on %s: %w", addressOf(node), err)
	}
	return fieldsOf(text, "\r\n", ":"), nil
}

func fieldsOf(text, between, within string) info {
	fields := info{}
	for field := range strings.SplitSeq(text, between) {
		name, value, found := strings.Cut(field, within)
		if found {
			fields[name] = value
		}
	}
	return fields
}

// number is 0 for a field that the server leaves out.
func (i info) number(name string) int64 {
	n, _ := strconv.ParseInt(i[name], 10, 64)
	return n
}

func (i info) policy() string { return i["maxmemory_policy"] }

// recordsReads is false where the server counts accesses (LFU), or notes only writes (LRM), in place of the idle time.
func (i info) recordsReads() bool {
	return !strings.HasSuffix(i.policy(), "-lfu") && !strings.HasSuffix(i.policy(), "-lrm")
}

// forking reports whether a child process runs, during which the server records no access.
func (i info) forking() bool {
	return i.number("rdb_bgsave_in_progress")+i.number("aof_rewrite_in_progress")+i.number("module_fork_in_progress") > 0
}

func (i info) uptime() time.Duration {
	return time.Duration(i.number("uptime_in_seconds")) * time.Second
}

// loaded reports whether keys came from a snapshot, maybe with the idle times that they had in it.
func (i info) loaded() bool { return i.number("rdb_last_load_keys_loaded") > 0 }

// hiddenSwitches counts the CONFIG SET calls, any of which may have ended an LFU policy. It is 0
// on a server so new that the idle times which that leaves give themselves away; see counterTime.
func (i info) hiddenSwitches() int64 {
	if i.uptime() < time.Hour && !i.loaded() {
		return 0
	}
	return fieldsOf(i["cmdstat_config|set"], ",", "=").number("calls")
}

// replicas returns the addresses of the node's own replicas that are serving.
func (i info) replicas() []string {
	var addresses []string
	for n := range min(i.number("connected_slaves"), int64(len(i))) { // each has a field
		replica := fieldsOf(i[fmt.Sprint("slave", n)], ",", "=")
		if replica["state"] == "online" {
			addresses = append(addresses, net.JoinHostPort(replica["ip"], replica["port"]))
		}
	}
	return addresses
}
