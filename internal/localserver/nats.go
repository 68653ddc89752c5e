package localserver

import "context"

// NATS runs nats-server with JetStream, which keeps its data in dir.
func NATS(ctx context.Context, program, dir, port string) (*Server, error) {
	return Start(ctx, Spec{
		Program: program, Dir: dir, Ready: Listening(port),
		Args: []string{"--jetstream", "--store_dir", ".", "--addr", Host, "--port", port},
	})
}
