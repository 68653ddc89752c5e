package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func TestInitWritesAPolicyThatValidates(t *testing.T) {
	d := newWorkdir(t)
	before := d.read("keeptil.yaml")
	d.run(2, "init a").err("overwrites nothing")
	if d.read("keeptil.yaml") != before {
		t.Error("the policy was overwritten")
	}
	d.run(0, "init a b a -f first.yaml --json").json(`"stores":["files","files_2"]`, `"variables":["FOLDER_PASSWORD","FOLDER_PASSWORD_2"]`)
	d.run(2, "validate -f first.yaml").err("${FOLDER_PASSWORD_2} is not set")
	t.Setenv("FOLDER_PASSWORD", "one")
	t.Setenv("FOLDER_PASSWORD_2", "two")
	d.run(0, "validate -f first.yaml")
	d.write("first.yaml", strings.ReplaceAll(d.read("first.yaml"), "  "+config.Guess, "  "))
	d.run(0, "plan -f first.yaml").out("files_2/old")
}

func TestInitWritesNothingWhenAnAddressIsBad(t *testing.T) {
	d := newWorkdir(t)
	for address, code := range map[string]int{
		"absent": 2, "127.0.0.1:1": 2, "a/identity": 2, "password='hunter2 host=127.0.0.1": 2, "ftp://ann:hunter2@127.0.0.1/x": 2,
		"redis://:hunter2@127.0.0.1:" + testserver.FreePort(t):       1,
		"sentinel://:x@127.0.0.1:1;sentinel://:hunter2@127.0.0.1:no": 2,
	} {
		printed := d.run(code, "init -f first.yaml a", address).err("address 2")
		if strings.Contains(printed.stderr, "hunter2") {
			t.Error(printed.stderr)
		}
		if _, err := os.Stat("first.yaml"); err == nil {
			t.Fatal("a policy was written for", address)
		}
	}
}

func TestTheExamplePolicyIsReady(t *testing.T) {
	file, err := filepath.Abs("../../examples/ai-platform.yaml")
	d := newWorkdir(t)
	d.must(err)
	d.run(0, "prove --offline -f", file).out("run-memory: met")
	for name, url := range map[string]string{"REDIS_URL": "redis://h", "NATS_URL": "nats://h", "MONGODB_URL": "mongodb://h", "DAGSTER_DATABASE_URL": "postgres://h/d"} {
		t.Setenv(name, url)
	}
	d.run(0, "validate -f", file).out("4 stores")
}

func TestInitTakesAddressesAsTheirClientsDo(t *testing.T) {
	for given, want := range map[string]string{
		"localhost:6379": "redis://localhost:6379", "[::1]:4222": "nats://[::1]:4222", "db.internal:27017/app": "mongodb://db.internal:27017/app",
	} {
		got, err := respell(given)
		if got != want || err != nil {
			t.Errorf("%s is read as %s (%v)", given, got, err)
		}
	}
	urls, err := urlsIn("sentinel://:one@a:26379;sentinel://:two@b:26379/0")
	if len(urls) != 2 || err != nil {
		t.Errorf("two sentinels are read as %v (%v)", urls, err)
	}
}
