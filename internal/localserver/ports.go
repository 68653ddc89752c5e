package localserver

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
)

// These ports lie below the ephemeral range. Any outgoing connection could take an ephemeral port before the server listens on it.
const firstPort, portCount = 12_000, 20_000

// given are the ports that FreePorts has tried. It never returns one twice, since its server may not be listening yet.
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
		listener, err = new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(Host, port))
		if err == nil && listener.Close() == nil {
			ports = append(ports, port)
		}
	}
	return ports, nil
}
