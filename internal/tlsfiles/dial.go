package tlsfiles

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"net/netip"
)

// Dial opens a connection.
type Dial = func(ctx context.Context, network, address string) (net.Conn, error)

// ClusterDial connects to any node of a cluster. base names the host that the user gave, and serverName, if set, is the name on every node's certificate.
func (f Files) ClusterDial(plain *net.Dialer, base *tls.Config, serverName string) (Dial, error) {
	base = base.Clone()
	if err := f.Load(base); err != nil {
		return nil, err
	}
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		config := base.Clone()
		// Nodes mostly announce an IP address, while their certificate has the name that the user gave.
		host, _, _ := net.SplitHostPort(address)
		if !isIP(host) || isIP(base.ServerName) {
			config.ServerName = host
		}
		config.ServerName = cmp.Or(serverName, config.ServerName)
		return (&tls.Dialer{NetDialer: plain, Config: config}).DialContext(ctx, network, address)
	}, nil
}

func isIP(host string) bool {
	_, err := netip.ParseAddr(host)
	return err == nil
}
