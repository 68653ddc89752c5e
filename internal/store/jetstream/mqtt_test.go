package jetstream_test

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/localserver"
	"github.com/keeptil/keeptil/internal/store/jetstream"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// The first bytes of the MQTT 3.1.1 packets that the tests send.
const (
	mqttConnect         = 0x10
	mqttPublishRetained = 0x33 // with QoS 1, so that the server answers
	mqttSubscribe       = 0x82
)

type mqttClient struct {
	*fixture
	conn net.Conn
}

// withMQTT starts a server that has three persistent sessions and three retained values. It returns the listener's address.
func withMQTT(t *testing.T) (*fixture, string) {
	address := net.JoinHostPort(localserver.Host, get(localserver.FreePorts(t.Context(), 1))[0])
	f := fixtureOn(t, testserver.NATS(t, fmt.Sprintf("server_name: broker\nmqtt {listen: %q}", address)))
	for i := range 3 {
		client, _ := f.connectMQTT(address, fmt.Sprint("device", i))
		client.ask(mqttSubscribe, "\x00\x01"+mqttString("commands")+"\x01")
		client.ask(mqttPublishRetained, mqttString(fmt.Sprint("state/", i))+"\x00\x02on")
		f.must(client.conn.Close())
	}
	f.eventually("they are stored", func() bool { return f.info("$MQTT_rmsgs").State.Msgs == 3 && f.info("$MQTT_sess").State.Msgs == 3 })
	return f, address
}

func mqttString(text string) string { return string([]byte{0, byte(len(text))}) + text }

// connectMQTT asks for a persistent session, and reports whether the server still had it.
func (f *fixture) connectMQTT(address, id string) (client mqttClient, resumed bool) {
	client = mqttClient{f, get(new(net.Dialer).DialContext(f.t.Context(), "tcp", address))}
	f.must(client.conn.SetDeadline(time.Now().Add(time.Minute)))
	answer := client.ask(mqttConnect, mqttString("MQTT")+"\x04\x00\x00\x00"+mqttString(id))
	return client, answer[0] == 1
}

// ask sends a packet of under 128 bytes, and returns the body of the next one that comes.
func (c mqttClient) ask(kind byte, body string) []byte {
	get(c.conn.Write(append([]byte{kind, byte(len(body))}, body...)))
	return c.receive()
}

func (c mqttClient) receive() []byte {
	header := make([]byte, 2)
	get(io.ReadFull(c.conn, header))
	body := make([]byte, header[1])
	get(io.ReadFull(c.conn, body))
	return body
}

func TestGlobsAndInitLeaveOutTheServersOwnStreams(t *testing.T) {
	t.Parallel()
	f, address := withMQTT(t)
	_, guessed := f.Drafted(jetstream.Kind, f.url)
	if strings.Contains(guessed, "match") {
		t.Errorf("init drafts a rule:\n%s", guessed)
	}
	report := f.rule(`match: "*", max_age: 30d, max_messages: 1, archive: {to: cold}`).MustApply()
	covered := ruleOf(t, report, "r.limits").Covered
	if covered > 0 || f.stored() > 0 {
		t.Fatalf("the rule covers %d streams, and archived %d messages", covered, f.stored())
	}
	noteOf(t, report, "server_streams")

	// A restart shows what is in the streams, and not what the server remembers.
	f.server.Stop()
	f.server.Start(t)
	client, resumed := f.connectMQTT(address, "device0")
	defer client.conn.Close()
	client.ask(mqttSubscribe, "\x00\x03"+mqttString("state/0")+"\x00")
	retained := client.receive()
	if !resumed || !bytes.HasSuffix(retained, []byte("on")) {
		t.Errorf("the session is resumed: %t, and the retained value is %q", resumed, retained)
	}
}

func TestLimitsThatAGlobLeftOnTheServersOwnStreamsAreLifted(t *testing.T) {
	t.Parallel()
	f, _ := withMQTT(t)
	config := f.info("$MQTT_rmsgs").Config
	config.MaxAge, config.MaxMsgs = 30*24*time.Hour, 500
	get(f.js.UpdateStream(t.Context(), config))
	f.rule(`match: "*", max_age: 30d, max_messages: 100`).MustApply()
	got := f.info("$MQTT_rmsgs").Config
	if got.MaxAge != 0 || got.MaxMsgs != 500 {
		t.Errorf("it has max_age %s, which was the rule's, and max_msgs %d, which was not", got.MaxAge, got.MaxMsgs)
	}
}
