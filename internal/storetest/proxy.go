package storetest

import (
	"io"
	"net"
	"sync/atomic"
	"testing"
)

// Proxy stands between keeptil and a real server, and can cut a reply short, or drop or stall a connection.
type Proxy struct {
	// Address is the host:port to use in place of the server's.
	Address string

	replies, cutAt atomic.Int64
	tap            atomic.Pointer[func() Fate]
}

// Fate is what becomes of one piece of a request or a reply.
type Fate int

// The fates.
const (
	Pass  Fate = iota
	Drop       // it is lost, and its connection closes
	Stall      // it is lost with all that follows it, and its connection stays open
)

// Tap has decide called for each piece in either direction, from many goroutines. Nil lets all pass.
func (p *Proxy) Tap(decide func() Fate) { p.tap.Store(&decide) }

func (p *Proxy) fate() Fate {
	if decide := p.tap.Load(); decide != nil && *decide != nil {
		return (*decide)()
	}
	return Pass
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
	var stalled atomic.Bool
	gone := make(chan struct{})
	go func() {
		defer close(gone)
		p.carry(client, server, &stalled, func() bool { return false })
		_ = server.Close() // however it ends, the connection is over
	}()
	p.carry(server, client, &stalled, func() bool { return p.replies.Add(1) == p.cutAt.Load() })
	if stalled.Load() { // the client must not learn that the server has given up
		<-gone
	}
	_ = server.Close()
}

func (p *Proxy) carry(from, to net.Conn, stalled *atomic.Bool, cut func() bool) {
	buffer := make([]byte, 64<<10)
	for {
		n, err := from.Read(buffer)
		if n > 0 && cut() {
			n, err = n/2, io.ErrUnexpectedEOF
		}
		if n > 0 && !stalled.Load() {
			switch p.fate() {
			case Drop:
				return
			case Stall:
				stalled.Store(true)
			case Pass:
				if _, failed := to.Write(buffer[:n]); failed != nil {
					return
				}
			}
		}
		if err != nil {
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
