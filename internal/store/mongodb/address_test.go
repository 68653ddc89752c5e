package mongodb

import (
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func policyAt(address string) string {
	return storetest.Policy("mongodb", fmt.Sprintf("url: %q\ncollections:%s", address, logs))
}

// No address here is connected to or looked up.
func TestAddressesAreReadWithoutALookup(t *testing.T) {
	b := storetest.NewBench(t, Kind)
	for address, want := range map[string]string{
		"mongodb+srv://me:hunter2@c0.db.invalid/app?retryWrites=true&w=majority&appName=C0&srvMaxHosts=2": "mongodb+srv://c0.db.invalid/app?retryWrites=true&w=majority&appName=C0&srvMaxHosts=2",

		"mongodb://a:1,b:2/app?replicaSet=rs0&authSource=admin": "mongodb://a:1,b:2/app?replicaSet=rs0&authSource=admin",
		"db.invalid:27017/app":            "mongodb://db.invalid:27017/app",
		"me:hunter2@[::1]:27017/app":      "mongodb://[::1]:27017/app",
		"localhost/app":                   "mongodb://localhost/app",
		"mongodb:///run/mongo.sock/app":   "mongodb://%2Frun%2Fmongo.sock/app",
		"mongodb://%2Frun%2Fm.sock/%61pp": "mongodb://%2Frun%2Fm.sock/%61pp",
	} {
		got := b.Load(policyAt(address)).Policy.Stores[0].Config.Location()
		if got != want+", database app" {
			t.Errorf("%s is %s", address, got)
		}
	}
	for address, want := range map[string]string{
		"mongodb://db":       "database: is required",
		"mongodb://db/admin": "database: is required",
		"app":                "mongodb://HOST",
		"me:hunter2":         "SCHEME://USER:PASSWORD@HOST:PORT",
		"mongodb+srv://me:hunter2@c0.db.invalid:27017/app":   "no port",
		"mongodb://me:hunter2@db/app?authSorce=admin":        "authSorce",
		"mongodb://db/app?proxyHost=p&proxyPassword=hunter2": "proxyHost",
		"mongodb://db/app?tlsAllowInvalidHostnames=true":     "tlsAllowInvalidHostnames",
		"mongodb://db/app?tls=maybe":                         "option tls",
		"mongodb://me:<db_password>@db/app":                  "placeholder",
	} {
		_, err := b.Parse(policyAt(address))
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") || strings.Contains(err.Error(), "\n") {
			t.Errorf("%s gives %v, want one problem with %q", address, err, want)
		}
	}
}

// socketTo returns a Unix socket that leads to a server.
func socketTo(t *testing.T, address string) string {
	dir, err := os.MkdirTemp("", "Mongo") // a test's own folder can be too long for a socket's name
	if err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(dir, "mongodb-27017.sock")
	listener, err := net.Listen("unix", path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		listener.Close()
		os.RemoveAll(dir)
	})
	pipe := func(to, from net.Conn) {
		_, _ = io.Copy(to, from) // either side may hang up
		to.Close()
	}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", address)
			if err != nil {
				client.Close()
				continue
			}
			go pipe(client, server)
			go pipe(server, client)
		}
	}()
	return path
}

func TestPastedAddressesConnect(t *testing.T) {
	w := newWorld(t, "")
	w.needMongoDB("passwords")
	w.insert("logs", d("_id", 1, "at", w.ago(50)))
	user, server, name := "keeptil:"+testserver.Password+"@", w.db.Address, w.db.Name()
	socket := socketTo(t, server)
	for _, policy := range []string{
		policyAt(user + server + "/" + name + "?authSource=admin"),
		policyAt("MongoDB://" + user + server + "/" + name + "?authSource=admin&uuidRepresentation=standard&3t.uriVersion=3&tlsAllowInvalidHostnames=false"),
		policyAt("mongodb://" + user + url.QueryEscape(socket) + "/" + name + "?authSource=admin"),
		policyFor("mongodb://"+user+socket, name, logs),
		policyFor("mongodb://"+user+server+"?authSource=admin", name, logs),
		policyFor("mongodb://"+user+server+"/admin", name, logs),
	} {
		w.Load(policy)
		w.requireCounts(w.plan().Rules[0], 1, 0, 0)
	}
}
