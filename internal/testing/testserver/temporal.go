package testserver

import (
	"context"
	"os/exec"

	"github.com/keeptil/keeptil/internal/localserver"
)

// Temporal returns the host:port of a development server, which has the namespace default.
var Temporal = Share("temporal", func(ctx context.Context, dir, program string) (string, []*localserver.Server, error) {
	ports, err := localserver.FreePorts(ctx, 1)
	if err != nil {
		return "", nil, err
	}
	address := localserver.Host + ":" + ports[0]
	server, err := localserver.Start(ctx, localserver.Spec{
		Program: program, Dir: dir, Args: []string{"server", "start-dev", "--headless", "--ip", localserver.Host, "--port", ports[0], "--log-level", "error"},
		Ready: func(ctx context.Context) error {
			return exec.CommandContext(ctx, program, "operator", "namespace", "describe", "--namespace", "default", "--address", address).Run()
		},
	})
	return address, []*localserver.Server{server}, err
})
