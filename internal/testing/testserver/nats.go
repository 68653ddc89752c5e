package testserver

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/keeptil/keeptil/internal/localserver"
)

// NATSServer is a nats-server of one test's own, inside the test's process.
type NATSServer struct {
	*server.Server
	options *server.Options
}

// NATS starts a server with the given lines in its config file.
func NATS(t testing.TB, config string) *NATSServer {
	t.Helper()
	dir := t.TempDir()
	file := filepath.Join(dir, "nats.conf")
	if err := os.WriteFile(file, []byte("# for a test\nmax_pending: 64MB\n"+config+"\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	options, err := server.ProcessConfigFile(file)
	if err != nil {
		t.Fatal(err)
	}
	options.StoreDir = dir
	s := &NATSServer{options: options}
	s.Start(t)
	t.Cleanup(s.Stop)
	return s
}

// Start starts a stopped server again, with its files and its port.
func (s *NATSServer) Start(t testing.TB) {
	t.Helper()
	options := s.options.Clone()
	options.Host = localserver.Host
	options.JetStream = true
	options.NoSigs = true
	options.NoLog = true
	options.Port = cmp.Or(options.Port, server.RANDOM_PORT)
	var err error
	s.Server, err = server.NewServer(options)
	if err != nil {
		t.Fatal(err)
	}
	s.Server.Start()
	if !s.ReadyForConnections(3 * time.Minute) {
		s.Stop()
		t.Fatal("nats-server did not start")
	}
	s.options.Port = options.Port
}

// Stop returns once the server has let go of its files. It may be called on a stopped server.
func (s *NATSServer) Stop() {
	s.Shutdown()
	s.WaitForShutdown()
}

// NATSCluster starts three servers that know each other. They may not have elected a leader yet.
func NATSCluster(t testing.TB) []*NATSServer {
	t.Helper()
	ports, err := localserver.FreePorts(t.Context(), 3)
	if err != nil {
		t.Fatal(err)
	}
	var routes []string
	for _, port := range ports {
		routes = append(routes, fmt.Sprintf(`"nats://%s:%s"`, localserver.Host, port))
	}
	var servers []*NATSServer
	for i, port := range ports {
		servers = append(servers, NATS(t, fmt.Sprintf("server_name: node%d\ncluster {name: test, listen: \"%s:%s\", routes: [%s]}",
			i, localserver.Host, port, strings.Join(routes, ", "))))
	}
	return servers
}
