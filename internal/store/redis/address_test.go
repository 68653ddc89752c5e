package redis_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	goredis "github.com/redis/go-redis/v9"

	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// wantReached checks that a url, with any more keys, leads to database 3 of a server.
func wantReached(t *testing.T, server *testserver.RedisServer, url string, more ...string) {
	t.Helper()
	third := goredis.NewClient(&goredis.Options{Addr: server.Address(), Password: testserver.Password, DB: 3})
	defer third.Close()
	must(t, third.Set(t.Context(), "run_1", payload, 0).Err())
	b := bench(t, with(policy(fmt.Sprintf("%q", url), fixedRule), more...))
	b.MustApply()
	if third.TTL(t.Context(), "run_1").Val() <= 0 || strings.Contains(b.Output.String(), testserver.Password) {
		t.Errorf("%s gave: %s", url, &b.Output)
	}
}

func TestAddressesAsClientsTakeThem(t *testing.T) {
	t.Parallel()
	dir, err := os.MkdirTemp("", "redis") // a socket's path must be short
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	socket := filepath.Join(dir, "redis.sock")
	server := testserver.Redis(t, "redis-server", "unixsocket "+socket)
	fill := strings.NewReplacer("HOST", server.Address(), "SOCKET", socket, "SECRET", testserver.Password).Replace
	for _, url := range []string{
		"redis://SECRET@HOST/3",
		"redis://default:SECRET@HOST/3?protocol=3&pool_size=5",
		"redis://HOST/0?db=3&username=default&password=SECRET",
		"redis://:SECRET@HOST/3?socket_timeout=20.5&socket_connect_timeout=20&health_check_interval=30&decode_responses=True",
		":SECRET@HOST/3",
		"unix://:SECRET@SOCKET?db=3",
		"unix://SOCKET?db=3&password=SECRET",
		"redis+socket://:SECRET@SOCKET?virtual_host=3",
	} {
		wantReached(t, server, fill(url))
	}
	for _, url := range []string{"HOST/3", "SOCKET?db=3", "redis://default@HOST/3"} {
		wantReached(t, server, fill(url), "password: "+testserver.Password)
	}
}

func TestSentinelAddressesAsClientsTakeThem(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t, "redis-server")
	fill := strings.NewReplacer("UP", server.AddSentinel("main").Address(), "DOWN", "127.0.0.1:"+testserver.FreePort(t), "SECRET", testserver.Password).Replace
	wantReached(t, server, fill("redis://:SECRET@DOWN/3?master_name=main&addr=UP&password=SECRET"))
	wantReached(t, server, fill("sentinel://:SECRET@DOWN/3;sentinel://:SECRET@UP/3"), fill("sentinel: {master: main, password: SECRET}"))
}

func TestTLSParametersOfRedisPy(t *testing.T) {
	t.Parallel()
	cert, key := testserver.Certificate(t)
	port := testserver.FreePort(t)
	server := testserver.Redis(t, "redis-server", "tls-port "+port, "tls-cert-file "+cert, "tls-key-file "+key, "tls-ca-cert-file "+cert)
	url := func(host, query string) string {
		return fmt.Sprintf("rediss://:%s@%s:%s/3?ssl_certfile=%s&ssl_keyfile=%s&%s", testserver.Password, host, port, cert, key, query)
	}
	wantReached(t, server, url("localhost", "ssl_cert_reqs=required&ssl_ca_certs="+cert))
	wantReached(t, server, url("127.0.0.1", "ssl_cert_reqs=CERT_NONE"))
	wantReached(t, server, url("127.0.0.1", "ssl_check_hostname=False&ssl_ca_certs="+cert))
	for query, want := range map[string]string{
		"ssl_check_hostname=False":                    "unknown authority",
		"ssl_cert_reqs=optional&ssl_ca_certs=" + cert: "certificate for 127.0.0.1",
	} {
		wantFailure(t, bench(t, policy(url("127.0.0.1", query), fixedRule)), want)
	}
}
