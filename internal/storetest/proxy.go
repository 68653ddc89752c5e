package storetest

import (
	"io"
	"net"
	"sync/atomic"
	"testing"
)

// Proxy stands between keeptil and a real server, and can cut one reply short.
type Proxy struct {
	// Address is the host:port to use in place of the server's.
	Address string

	replies, cutAt atomic.Int64
}

// NewProxy starts a proxy to a host:port that the test set up.
func NewProxy(t testing.TB, server string) *Proxy {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	p := &Proxy{Address: listener.Addr().String()}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer client.Close()
				if upstream, err := new(net.Dialer).DialContext(t.Context(), "tcp", server); err == nil {
					p.relay(client, upstream)
				}
			}()
		}
	}()
	return p
}

func (p *Proxy) relay(client, server net.Conn) {
	defer server.Close()
	go func() {
		_, _ = io.Copy(server, client) // however it ends, the connection is over
		_ = server.Close()
	}()
	buffer := make([]byte, 64<<10)
	for {
		n, err := server.Read(buffer)
		if n > 0 && p.replies.Add(1) == p.cutAt.Load() {
			n, err = n/2, io.ErrUnexpectedEOF
		}
		if _, failed := client.Write(buffer[:n]); failed != nil || err != nil {
			return
		}
	}
}

// Cut makes the nth reply from now stop halfway, and closes its connection. Zero cuts none.
func (p *Proxy) Cut(n int64) {
	p.cutAt.Store(n)
	p.replies.Store(0)
}

// Replies counts the pieces that the server has sent since Cut.
func (p *Proxy) Replies() int64 { return p.replies.Load() }
