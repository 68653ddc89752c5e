package localserver

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
)

// Redis says how to run redis-server or valkey-server.
type Redis struct {
	Program, Dir, Port string
	// Password is the default user's. Config holds more lines of redis.conf.
	Password string
	Config   []string
	Sentinel bool
}

// Address is host:port.
func (r Redis) Address() string { return net.JoinHostPort(Host, r.Port) }

// Start runs the server. It saves nothing unless it is told to.
func (r Redis) Start(ctx context.Context) (*Server, error) {
	lines := []string{"bind " + Host, "port " + r.Port, `requirepass "` + r.Password + `"`}
	args := []string{"./redis.conf"}
	if r.Sentinel {
		args = append(args, "--sentinel")
	} else {
		lines = append(lines, `save ""`)
	}
	if err := os.WriteFile(filepath.Join(r.Dir, args[0]), []byte(strings.Join(append(lines, r.Config...), "\n")+"\n"), 0o600); err != nil {
		return nil, err
	}
	logging.Disable() // or each try before the server is up would be printed
	return Start(ctx, Spec{Program: r.Program, Args: args, Dir: r.Dir, StopSignal: syscall.SIGKILL, Ready: func(ctx context.Context) error {
		client := redis.NewClient(&redis.Options{Addr: r.Address(), Password: r.Password, MaxRetries: -1, DialerRetries: 1})
		defer client.Close()
		return client.Ping(ctx).Err()
	}})
}
