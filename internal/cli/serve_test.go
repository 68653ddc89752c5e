package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/localserver"
	"github.com/keeptil/keeptil/internal/retry"
)

// served is a command that serves until the test ends, and must then exit with 0.
type served struct {
	workdir
	url, token string
}

func (d workdir) serve(args ...string) served {
	d.Helper()
	ctx, stop := context.WithCancel(d.Context())
	stdout, written := io.Pipe()
	var stderr bytes.Buffer
	ended := make(chan int, 1)
	go func() {
		defer written.Close()
		ended <- Run(ctx, Process{Args: append(args, "--json"), Stdout: written, Stderr: &stderr, Clock: time.Now})
	}()
	d.Cleanup(func() {
		stop()
		if <-ended != 0 {
			d.Errorf("%q failed:\n%s", args, &stderr)
		}
	})
	var announced struct{ URL string }
	d.must(json.NewDecoder(stdout).Decode(&announced))
	go func() { _, _ = io.Copy(io.Discard, stdout) }()
	url, token, _ := strings.Cut(announced.URL, "#token=")
	return served{d, url, token}
}

func (s served) call(method, path string) string {
	s.Helper()
	request, err := http.NewRequestWithContext(s.Context(), method, s.url+path, nil)
	s.must(err)
	if s.token != "" {
		request.Header.Set("Authorization", "Bearer "+s.token)
	}
	response, err := http.DefaultClient.Do(request)
	s.must(err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	s.must(err)
	return string(body)
}

func (s served) await(path, part string) string {
	s.Helper()
	body, err := retry.Value(s.Context(), localserver.Polling(2*time.Minute), func() (string, error) {
		body := s.call(http.MethodGet, path)
		if !strings.Contains(body, part) {
			return "", fmt.Errorf("%q never came to be in %s:\n%s", part, path, body)
		}
		return body, nil
	})
	s.must(err)
	return body
}

func TestServeRunsAndReloads(t *testing.T) {
	d := newWorkdir(t)
	d.run(2, "serve --listen 0.0.0.0:0").err("needs serve.tokens")
	d.run(2, "serve --listen 8737").err("not HOST:PORT")
	d.policy("a: path: a, schedule: 1h")
	s := d.serve("serve", "--listen", "127.0.0.1:0")
	s.await("metrics", `keeptil_runs_total{status="ok",store="a"} 1`)
	d.policy("b: path: b, schedule: 1h")
	s.await("api/v1/status", `"name":"b"`)
}

func TestOnlyServeNeedsItsVariables(t *testing.T) {
	d := newWorkdir(t)
	d.write("keeptil.yaml", d.read("keeptil.yaml")+"serve: {webhook: '${NO_SUCH_HOOK}', tokens: [{name: ci, access: read, token: '${NO_SUCH_TOKEN}'}]}\n")
	d.run(0, "plan")
	for _, command := range []string{"validate", "serve"} {
		d.run(2, command).err("${NO_SUCH_HOOK} is not set", "${NO_SUCH_TOKEN} is not set")
	}
}

func TestDemoServes(t *testing.T) {
	d := newWorkdir(t)
	t.Setenv("PATH", "") // the samples that need no server will do
	s := d.serve("demo", "--serve")
	s.await("api/v1/storage", `"name":"main.orders"`)
	var waiting struct{ Plans []struct{ ID string } }
	d.must(json.Unmarshal([]byte(s.await("api/v1/plans", `"store":"pipelines"`)), &waiting))
	d.wantIn(s.call(http.MethodPost, "api/v1/plans/"+waiting.Plans[0].ID+"/approve"), `"by":"demo (API)"`)
	s.await("metrics", `keeptil_last_run_status{status="ok",store="pipelines"} 1`)
	// The hold on refunds also keeps other tables' replaced data, which is no lawful exception.
	s.await("metrics", `keeptil_obligation_verdict{obligation="replaced-data",verdict="at_risk"} 1`)
	d.wantIn(s.call(http.MethodGet, "api/v1/obligations"), "held data in the same snapshot (hold year-end)")
	d.onWallClock("hold release year-end --reason over -f keeptil-demo/keeptil.yaml")
	s.await("metrics", `keeptil_obligation_verdict{obligation="replaced-data",verdict="met"} 1`)
}
