package config

import (
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/retention"
)

func TestURLKeepsItsSecrets(t *testing.T) {
	for text, want := range map[string]string{
		"postgres://me:hunter2@db:5432/x?sslmode=require":        "postgres://db:5432/x?sslmode=require",
		"postgres://db/x?password=hunter2&user=me@corp":          "postgres://db/x?user=me@corp",
		"postgres://[::1]:5432/x?pwd=hunter2&user=a@b":           "postgres://[::1]:5432/x?user=a@b",
		"redis://:hunter%32@db":                                  "redis://db",
		"mongodb://me:hunter2@a:1,b:2/x":                         "mongodb://a:1,b:2/x",
		"mongodb://a/?w=1;tlsCertificateKeyFilePassword=hunter2": "mongodb://a/?w=1",
		"postgres://db/x?p%61ssword=hunter2":                     "postgres://db/x",
		"nats://a:4222,nats://hunter2@b:4222":                    "nats://a:4222,nats://b:4222",
	} {
		u, err := ParseURL(text)
		if err != nil || u.String() != want || u.Reveal() != text || !slices.Contains(u.Secrets(), "hunter2") {
			t.Errorf("%s is %s with the secrets %q (%v)", text, u, u.Secrets(), err)
		}
	}
}

func TestAnAmbiguousURLIsRefusedUnquoted(t *testing.T) {
	for _, text := range []string{
		"hunter2", "me:hunter2@db", "x://me:hunter2/a@db", "x://me:hunter2#@db", "x://me:hunter2?a=b@db", "x://me:hunter2://a@db", "x://me:hunter2%@db",
		"postgres://me:a@hunter2@db/x", "mongodb://m@e:hunter2@db", "postgres://me:a@hunter2/b?c=d@db/x", "postgres://me:12/hunter2?a=b@db",
		"postgres://me:hunter2", "postgres://me:hunter2/x", "postgres://db?password=a@hunter2", "postgres://db/x?password=a&hunter2",
		"postgres://me:a hunter2@db", "redis://:a^hunter2@db", "nats://me:4222,hunter2@db", "nats://hunter2,a@db", "https://me:12/hunter2@hooks.example",
	} {
		if u, err := ParseURL(text); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s is %s (%v)", text, u, err)
		}
	}
}

func TestUnusualURLsThatHaveOneReading(t *testing.T) {
	for _, text := range []string{
		"postgres:///x?host=/run/postgresql", "postgres://%2Frun%2Fpostgresql/x", "postgres://a,[::1]:5433,b:/x", "postgresql+psycopg2://me:a:b,c^d@db/x",
		"postgres://me%40corp:a%40b@db/x?application_name=me@corp", "postgres://db/x?password=a@b&sslmode=require", "mongodb+srv://me:a,b@cluster.example/",
		"unix://me:a@/run/redis.sock?db=1", "redis://:a,b:c!$@[fe80::1%25eth0]:6379/0", "nats://token@a:4222, b:4222,c", "nats://me:a@a,tls://me:a@b",
		"https://corp.webhook.example/webhookb2/1-2@3-4/IncomingWebhook/5?to=me@corp",
	} {
		if u, err := ParseURL(text); err != nil || u.Reveal() != text {
			t.Errorf("%s is %s (%v)", text, u, err)
		}
	}
}

func FuzzURLPassword(f *testing.F) {
	for _, seed := range []string{"", "a@b", "/?#%", "://", "?a=b"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, rest string) {
		password := "hunter2" + rest
		u, err := ParseURL((&url.URL{Scheme: "postgres", User: url.UserPassword("me", password), Host: "db"}).String())
		if err != nil || u.String() != "postgres://db" || !slices.Contains(u.Secrets(), password) {
			t.Errorf("with the password %q the URL is %s (%v)", password, u, err)
		}
		if u, _ := ParseURL("postgres://me:" + password + "@db"); strings.Contains(u.String(), "me:hunter2") && !strings.Contains(rest, "hunter2") {
			t.Errorf("with the unescaped password %q the URL is %s", password, u)
		}
	})
}

func TestSecretsDoNotPrint(t *testing.T) {
	config := struct {
		S Secret
		U URL
	}{"hunter2", URL{"x://me:hunter2@db"}}
	text, err := json.Marshal(config)
	all := fmt.Sprintf("%s %v %+v %#v", text, config, config, config)
	if err != nil || strings.Contains(all, "hunter2") {
		t.Errorf("%s (%v)", all, err)
	}
	got := (Scrubber{"hunt", "hunter2", "a", "", `b"\c`}).Scrub(`a hunter2 hunt b\"\\c`)
	if got != "a [hidden] [hidden] [hidden]" {
		t.Errorf("scrubbed: %q", got)
	}
}

func TestPrintable(t *testing.T) {
	got := retention.Printable("é 数\x1b[2J\r\n\u009b\u202e\xff")
	if got != `é 数\x1b[2J\r\n\u009b\u202e\xff` {
		t.Errorf("got %q", got)
	}
}

func TestAPasswordInAMisplacedAddressIsHidden(t *testing.T) {
	for _, arg := range []string{"ducklake:postgres:dbname=d password='a hunter2' host=h", `--catlog=mysql:db=d passwd="hunter2"`, "mysql:me:hunter2@h/d"} {
		said := SecretsIn([]string{arg}).Scrub(fmt.Sprintf("unknown command %q", arg))
		if strings.Contains(said, "hunter2") {
			t.Error(said)
		}
	}
}
