package localserver

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
)

// These ports lie below those that the system hands out, one of which any new connection could take before the server listens.
const firstPort, portCount = 12_000, 20_000

// given are the ports that this process has had, whose servers may not listen yet.
var given sync.Map

// FreePorts returns n different ports on which nothing listens now.
func FreePorts(ctx context.Context, n int) (ports []string, err error) {
	for tries := 0; len(ports) < n; tries++ {
		if tries > 100*n {
			return nil, fmt.Errorf("no free port was found: %w", err)
		}
		port := strconv.Itoa(firstPort + rand.IntN(portCount))
		if _, taken := given.LoadOrStore(port, true); taken {
			continue
		}
		var listener net.Listener
		if listener, err = new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(Host, port)); err == nil && listener.Close() == nil {
			ports = append(ports, port)
		}
	}
	return ports, nil
}
