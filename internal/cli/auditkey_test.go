package cli

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"os"
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func (d workdir) writeKey(name string) {
	_, private, err := ed25519.GenerateKey(nil)
	d.must(err)
	d.saveKey(name, private)
}

func (d workdir) saveKey(name string, private ed25519.PrivateKey) {
	der, err := x509.MarshalPKCS8PrivateKey(private)
	d.must(err)
	d.write(name, string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})))
}

// keepEvidence writes NAME.pub, NAME.json and NAME.html.
func (d workdir) keepEvidence(name string) {
	d.run(0, "apply --yes")
	d.run(0, "prove --out "+name+".html")
	d.run(0, "audit export --out "+name+".json")
	d.write(name+".pub", d.run(0, "audit key").stdout)
}

func TestOlderEvidenceVerifiesAfterARotation(t *testing.T) {
	for _, kind := range []string{"file", "postgres", "given"} {
		t.Run(kind, func(t *testing.T) {
			d, keys := newWorkdir(t), ""
			switch kind {
			case "postgres":
				t.Setenv("STATE", testserver.Postgres(t).URL())
				keys = "state: ${STATE}\n"
			case "given":
				d.writeKey("audit.pem")
				keys = "audit: {signing_key: audit.pem}\n"
			}
			d.promise("", within("10y")+keys)
			d.run(0, "hold add case --store a --match 1 --reason dispute")
			d.keepEvidence("first")
			for _, name := range []string{"second", "third"} {
				if kind == "given" {
					d.writeKey("new.pem")
					d.run(0, "audit rotate-key --new-key new.pem").err("audit.signing_key")
					d.must(os.Rename("new.pem", "audit.pem"))
				} else {
					d.run(0, "audit rotate-key --json").json(`"retired_key"`)
				}
				d.keepEvidence(name)
			}
			d.wantFiles("a", "1 young")
			d.run(0, "audit key --all").out(d.read("first.pub") + d.read("second.pub") + d.read("third.pub"))
			d.run(0, "audit list").out("rotation")
			for _, key := range []string{"first.pub", "second.pub", "third.pub"} {
				d.run(0, "audit verify --checkpoint first.json --checkpoint second.json --key", key).out(strings.TrimSpace(d.read("third.pub")))
				d.run(0, "audit verify --export third.json --checkpoint first.json --key", key)
				d.run(0, "audit verify --bundle third.html --key", key)
			}
			d.run(0, "audit verify --export first.json --key first.pub")
			d.run(0, "audit verify --bundle first.html --key first.pub")
			d.run(4, "audit verify --bundle first.html --key third.pub").err("audit key --all")
		})
	}
}

func TestARetiredKeySignsNothing(t *testing.T) {
	d := newWorkdir(t)
	d.writeKey("old.pem")
	d.writeKey("new.pem")
	d.promise("", within("10y")+"audit: {signing_key: old.pem}\n")
	d.run(0, "hold add case --store a --match 1 --reason dispute")
	d.run(2, "audit rotate-key").err("--new-key")
	d.run(2, "audit rotate-key --new-key old.pem").err("already")
	d.run(2, "audit rotate-key --new-key none.pem").err("--new-key")
	d.run(0, "audit rotate-key --new-key new.pem")

	for _, line := range []string{"apply --yes", "hold release case --reason settled", "prove --out e.html", "audit rotate-key --new-key new.pem"} {
		d.run(1, line).err("has been retired")
	}
	d.wantFiles("a", startingFiles)
	d.run(0, "plan")
	d.run(0, "audit verify")

	d.promise("", within("10y")+"audit: {signing_key: new.pem}\n")
	d.run(2, "audit rotate-key --new-key old.pem").err("already")
	d.run(0, "apply --yes")
}

func TestAKeyThatTwoStatesShareIsNotRotated(t *testing.T) {
	d := newWorkdir(t)
	d.write("other.yaml", d.read("keeptil.yaml")+"state: .keeptil/other.db\n")
	d.run(0, "apply --yes")
	d.run(0, "apply --yes -f other.yaml")
	d.run(2, "audit rotate-key").err("other.db")
	d.run(0, "audit verify")
}
