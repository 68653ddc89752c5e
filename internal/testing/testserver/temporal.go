package testserver

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/keeptil/keeptil/internal/localserver"
)

// Temporal returns the host:port of a development server, which has the namespace default.
// That server has been seen to exit on a very busy machine. It is then started again, so that only the tests that were using it fail.
func Temporal(t testing.TB) string {
	t.Helper()
	s := temporal(t)
	s.lock.Lock()
	defer s.lock.Unlock()
	if localserver.Listening(s.port)(t.Context()) != nil {
		output, _ := os.ReadFile(filepath.Join(s.dir, "server.log"))
		fmt.Fprintf(os.Stderr, "Temporal has exited, and is started again. Its last output:\n%s\n", output[max(len(output)-2000, 0):])
		s.process.Kill()
		if err := s.process.Resume(t.Context()); err != nil {
			t.Fatal(err)
		}
	}
	return localserver.Host + ":" + s.port
}

type temporalServer struct {
	dir, port string
	lock      sync.Mutex
	process   *localserver.Server
}

var temporal = Share("temporal", func(ctx context.Context, dir, program string) (*temporalServer, []*localserver.Server, error) {
	ports, err := localserver.FreePorts(ctx, 1)
	if err != nil {
		return nil, nil, err
	}
	address := localserver.Host + ":" + ports[0]
	server, err := localserver.Start(ctx, localserver.Spec{
		Program: program, Dir: dir, Args: []string{"server", "start-dev", "--headless", "--ip", localserver.Host, "--port", ports[0], "--log-level", "error"},
		Ready: func(ctx context.Context) error {
			return exec.CommandContext(ctx, program, "operator", "namespace", "describe", "--namespace", "default", "--address", address).Run()
		},
	})
	return &temporalServer{dir: dir, port: ports[0], process: server}, []*localserver.Server{server}, err
})
