package localserver

import "context"

// MongoDB runs a standalone mongod that keeps its data in dir.
func MongoDB(ctx context.Context, program, dir, port string, args ...string) (*Server, error) {
	return Start(ctx, Spec{
		Program: program, Dir: dir, Ready: Listening(port),
		Args: append([]string{
			"--dbpath", ".", "--bind_ip", Host, "--port", port, "--nounixsocket", "--quiet",
			"--wiredTigerCacheSizeGB", "0.25", "--setParameter", "diagnosticDataCollectionEnabled=false",
		}, args...),
	})
}
