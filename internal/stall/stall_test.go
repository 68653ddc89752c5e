package stall

import (
	"errors"
	"net"
	"testing"
	"testing/synctest"
	"time"
)

func TestLimit(t *testing.T) {
	for text, want := range map[string]time.Duration{"": 10 * time.Minute, "90s": 90 * time.Second, "1 hour": time.Hour, "0s": 0, "5": 0, "5m": 0, "2d": 0, "1mo": 0} {
		t.Setenv(Variable, text)
		if err := Check(); (err != nil) != (want == 0) || err == nil && Limit() != want {
			t.Errorf("%q gives %v and %v, not %v", text, Limit(), err, want)
		}
	}
}

func TestOnlySilenceEndsAConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		defer far.Close()
		c := Conn(near, time.Minute)
		defer c.Close()
		for range 3 {
			time.Sleep(time.Hour) // nobody waits
			time.AfterFunc(59*time.Second, func() { _, _ = far.Write([]byte("x")) })
			if _, err := c.Read(make([]byte, 1)); err != nil {
				t.Fatal(err)
			}
		}
		began := time.Now()
		if _, err := c.Read(make([]byte, 1)); !errors.Is(err, Err) || time.Since(began) != time.Minute {
			t.Errorf("a silent server gave %v after %v", err, time.Since(began))
		}
	})
}
