package storetest

import (
	"io"
	"net"
	"sync/atomic"
	"testing"
	"time"
)

// Proxy stands between keeptil and a real server, and can cut a reply short, or drop or stall a connection.
type Proxy struct {
	// Address is the host:port to use in place of the server's.
	Address string

	replies, cutAt atomic.Int64
	tap            atomic.Pointer[func(Piece) Fate]
	// late delivers the request that is being kept back.
	late chan func()
}

// Piece is as much of a request or a reply as came at once.
type Piece struct {
	Data    []byte
	Request bool
}

// Fate is what becomes of a piece.
type Fate int

// The fates.
const (
	Pass  Fate = iota
	Drop       // it is lost, and its connection closes
	Stall      // it is lost with all that follows it, and its connection stays open
	Late       // the client's connection closes, and the server gets the piece at Deliver; for one request at a time
)

// Tap has decide called for each piece in either direction, from many goroutines. Nil lets all pass.
func (p *Proxy) Tap(decide func(Piece) Fate) { p.tap.Store(&decide) }

func (p *Proxy) fate(piece Piece) Fate {
	decide := p.tap.Load()
	if decide != nil && *decide != nil {
		return (*decide)(piece)
	}
	return Pass
}

// NewProxy starts a proxy to a host:port that the test set up.
func NewProxy(t testing.TB, server string) *Proxy {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	p := &Proxy{Address: listener.Addr().String(), late: make(chan func(), 1)}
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

// Deliver sends a Late request on, and returns when the server has answered it or has had a second.
func (p *Proxy) Deliver() { (<-p.late)() }

func (p *Proxy) relay(client, server net.Conn) {
	var stalled atomic.Bool
	gone := make(chan struct{})
	answered := make(chan struct{})
	go func() {
		defer close(gone)
		late := p.carry(client, server, true, &stalled)
		if late == nil {
			_ = server.Close() // however it ends, the connection is over
			return
		}
		_ = client.Close()
		p.late <- func() {
			defer server.Close()
			_, _ = server.Write(late) // the server may have given up
			select {
			case <-answered:
			case <-time.After(time.Second):
			}
		}
	}()
	p.carry(server, client, false, &stalled)
	close(answered)
	if stalled.Load() { // the client must not learn that the server has given up
		<-gone
	}
	_ = server.Close()
}

// carry copies one direction until it ends. It returns the piece that is to be late, if any.
func (p *Proxy) carry(from, to net.Conn, requests bool, stalled *atomic.Bool) []byte {
	buffer := make([]byte, 64<<10)
	for {
		n, err := from.Read(buffer)
		if n > 0 && !requests && p.replies.Add(1) == p.cutAt.Load() {
			n = n / 2
			err = io.ErrUnexpectedEOF
		}
		if n > 0 && !stalled.Load() {
			switch p.fate(Piece{Data: buffer[:n], Request: requests}) {
			case Drop:
				return nil
			case Late:
				return buffer[:n]
			case Stall:
				stalled.Store(true)
			case Pass:
				if _, failed := to.Write(buffer[:n]); failed != nil {
					return nil
				}
			}
		}
		if err != nil {
			return nil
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
