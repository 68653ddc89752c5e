package cli

import (
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// Each of these passwords has an @ or a / that is not encoded. However it is split, every host in it is this machine.
func TestAnAmbiguousAddressIsRefusedEverywhere(t *testing.T) {
	d := newWorkdir(t)
	port := testserver.FreePort(t)
	credentials := "me:hunter2@127.0.0.1:" + port + "/hunter3?a=b@127.0.0.1:" + port
	refused := func(s printed) {
		t.Helper()
		output := s.stdout + s.stderr
		if strings.Contains(output, "hunter") {
			t.Errorf("the password is in:\n%s", output)
		}
	}
	files := "stores: {a: {kind: folder, path: a, older_than: 30d}}\n"
	cluster := files + "state: postgres://127.0.0.1/d\nengine: "
	for _, text := range []string{
		files + "state: 'postgres://ADDRESS/d'",
		files + "state: 'ADDRESS/d'",
		files + "serve: {webhook: 'https://ADDRESS/hook'}",
		files + "archives: {cold: {url: 's3://ADDRESS/cold'}}",
		files + "archives: {cold: {url: 's3:/ADDRESS/cold'}}",
		files + "archives: {cold: {url: 'file://ADDRESS/cold'}}",
		files + "archives: {cold: {url: 'me:hunter2://cold'}}",
		files + "archives: {cold: {url: 's3://cold', s3_endpoint: 'http://ADDRESS'}}",
		cluster + "{temporal: 'ADDRESS', plans: plans}",
		cluster + "{temporal: 'me:hunter2', plans: plans}",
		cluster + "{temporal: '127.0.0.1:1', plans: 'ADDRESS/plans'}",
		"stores: {a: {kind: redis, url: 'redis://ADDRESS', keys: [{match: 'a*', ttl: 1d}]}}",
		"stores: {a: {kind: jetstream, url: 'nats://ADDRESS', streams: [{match: A, max_age: 1d}]}}",
		"stores: {a: {kind: mongodb, url: 'mongodb://ADDRESS', database: d, collections: [{collection: c, time: at, older_than: 1d}]}}",
		"stores: {a: {kind: dagster, url: 'postgres://ADDRESS/d'}}",
		"stores: {a: {kind: dagster, url: 'postgres://127.0.0.1/d', replicas: ['postgres://ADDRESS/d']}}",
		"stores: {a: {kind: ducklake, catalog: 'mysql://ADDRESS/d', snapshots: {time_travel: 7d}}}",
		"stores: {a: {kind: lakefs, endpoint: 'http://ADDRESS', access_key_id: k, secret_access_key: s, gc: {}}}",
	} {
		d.write("keeptil.yaml", "version: 1\n"+strings.ReplaceAll(text, "ADDRESS", credentials)+"\n")
		problems := d.run(2, "validate --json").json(`"problems"`)
		if !strings.Contains(problems.stdout, "valid URL") && !strings.Contains(problems.stdout, "must ") {
			t.Errorf("%s is refused for another reason:\n%s", text, problems.stdout)
		}
		refused(problems)
	}

	d.policy("a: path: a")
	for _, line := range []string{
		"init -f first.yaml postgres://ADDRESS/d",
		"ducklake snapshots --catalog postgres://ADDRESS/d",
		"ducklake snapshots postgres://ADDRESS/d",
		"ducklake snapshots --catalog lake.ducklake --catalog=postgres://ADDRESS/d",
		"ducklake snapshots --catalog lake.ducklake --s3-endpoint http://ADDRESS",
		"lakefs gc --repo r --s3-endpoint http://ADDRESS",
		"plan -f postgres://ADDRESS/d",
	} {
		refused(d.run(2, strings.ReplaceAll(line, "ADDRESS", credentials)))
	}
	t.Setenv("KEEPTIL_CATALOG", "postgres://"+credentials+"/d")
	refused(d.run(2, "ducklake snapshots").err("ambiguous"))

	t.Setenv("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "false")
	t.Setenv("AWS_ENDPOINT_URL", "http://"+credentials)
	d.promise(", archive: {to: cold}", "archives: {cold: {url: 's3://cold', access_key_id: k, secret_access_key: s}}\n")
	refused(d.run(1, "archive list cold").err("the S3 endpoint", "ambiguous"))
}
