package localserver

import (
	"errors"

	"github.com/nats-io/nats-server/v2/server"
)

// NATS runs nats-server with JetStream inside this process, on a free port unless options has one.
func NATS(options *server.Options) (*server.Server, error) {
	options.Host, options.JetStream, options.NoSigs, options.NoLog = Host, true, true, true
	if options.Port == 0 {
		options.Port = server.RANDOM_PORT
	}
	s, err := server.NewServer(options)
	if err != nil {
		return nil, err
	}
	s.Start()
	if !s.ReadyForConnections(startTimeout) {
		StopNATS(s)
		return nil, errors.New("nats-server did not start")
	}
	return s, nil
}

// StopNATS returns once the server has let go of its files.
func StopNATS(s *server.Server) {
	s.Shutdown()
	s.WaitForShutdown()
}
