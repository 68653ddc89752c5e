package dagster

import (
	"cmp"
	"fmt"
	"net"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
)

// pastedKeys are the forms in which dagster.yaml gives a server. A policy takes each of them in place of url.
type pastedKeys struct {
	PostgresURL *config.Node `json:"postgres_url"`
	PostgresDB  *config.Node `json:"postgres_db"`
	MySQLURL    *config.Node `json:"mysql_url"`
	MySQLDB     *config.Node `json:"mysql_db"`
}

var (
	addressKeys  = []string{"postgres_url", "postgres_db", "mysql_url", "mysql_db"}
	databaseKeys = []string{"username", "password", "hostname", "db_name", "port", "params", "scheme"}
)

// expandAddress rewrites an address from dagster.yaml as the key url, so that it is checked and kept secret like any other.
func expandAddress(s *config.Section) {
	var root *config.Node
	config.Decode(s, &root)
	for i, child := range root.Children {
		if !slices.Contains(addressKeys, child.Key) {
			continue
		}
		markSensitive(child)
		if s.Has("url") || s.Has("home") {
			s.Failf(child.Key, "give only one of url, home, %s", strings.Join(addressKeys, ", "))
			continue
		}
		// What a kind reads through the section's LookupEnv is stored in the state, and these variables have passwords.
		address := pastedAddress{lookupEnv: os.LookupEnv, failf: s.Failf}
		text := address.read(child)
		if !address.failed {
			root.Children[i] = &config.Node{
				Position: child.Position, Shape: config.Scalar, Key: "url", KeyPosition: child.KeyPosition,
				Text: text, Variables: address.variables, Unset: address.unset,
			}
		}
	}
}

// markSensitive keeps the values out of the state's snapshots of the policy. The name of a variable can stay.
func markSensitive(n *config.Node) {
	n.Sensitive = n.Shape == config.Scalar && n.Key != "env"
	for _, child := range n.Children {
		markSensitive(child)
	}
}

// pastedAddress reads one of the addressKeys. Its errors quote no value.
type pastedAddress struct {
	lookupEnv func(name string) (string, bool)
	failf     func(path, format string, args ...any)

	variables, unset []string
	failed           bool
}

func (a *pastedAddress) fail(path, format string, args ...any) {
	a.failed = true
	a.failf(path, format, args...)
}

// read returns the URL that Dagster would make of the key.
func (a *pastedAddress) read(n *config.Node) string {
	if strings.HasSuffix(n.Key, "_url") {
		return a.value(n.Key, n)
	}
	if n.Shape != config.Mapping {
		a.fail(n.Key, "must have the keys username, password, hostname and db_name")
		return ""
	}
	values := map[string]string{}
	for _, child := range n.Children {
		path := n.Key + "." + child.Key
		switch {
		case !slices.Contains(databaseKeys, child.Key):
			a.fail(path, "unknown key %q%s", child.Key, retention.Suggest(child.Key, databaseKeys))
		case child.Key == "params":
			values[child.Key] = a.query(path, child)
		default:
			values[child.Key] = a.value(path, child)
		}
	}
	for _, key := range []string{"username", "hostname", "db_name"} {
		if n.Child(key) == nil {
			a.fail(n.Key+"."+key, "is required")
		}
	}
	scheme, port := "postgresql", "5432"
	if n.Key == "mysql_db" {
		scheme, port = "mysql", "3306"
	}
	credentials := escape(values["username"])
	if values["password"] != "" {
		credentials += ":" + escape(values["password"])
	}
	host := net.JoinHostPort(strings.Trim(values["hostname"], "[]"), cmp.Or(values["port"], port))
	return fmt.Sprintf("%s://%s@%s/%s%s", cmp.Or(values["scheme"], scheme), credentials, host, escape(values["db_name"]), values["params"])
}

// query returns the parameters with the ? before them.
func (a *pastedAddress) query(path string, n *config.Node) string {
	if n.Shape != config.Mapping && n.Shape != config.Empty {
		a.fail(path, "must be keys and values, such as {sslmode: require}")
		return ""
	}
	var pairs []string
	for _, child := range n.Children {
		pairs = append(pairs, escape(child.Key)+"="+escape(a.value(path+"."+child.Key, child)))
	}
	if len(pairs) == 0 {
		return ""
	}
	return "?" + strings.Join(pairs, "&")
}

// value takes a single value, or {env: NAME}.
func (a *pastedAddress) value(path string, n *config.Node) string {
	name := n.Child("env")
	switch {
	case n.Shape == config.Scalar || n.Shape == config.Empty:
		a.variables = append(a.variables, n.Variables...)
		a.unset = append(a.unset, n.Unset...)
		return n.Text
	case name == nil || name.Shape != config.Scalar || len(n.Children) > 1:
		a.fail(path, "must be a single value, or {env: NAME}")
		return ""
	}
	text, set := a.lookupEnv(name.Text)
	a.variables = append(a.variables, name.Text)
	if !set {
		a.unset = append(a.unset, name.Text)
	}
	return text
}

// escape writes a space as %20, since libpq does not take a + for one.
func escape(text string) string { return strings.ReplaceAll(url.QueryEscape(text), "+", "%20") }

// serverAt reads any form of a server's address. The URL is unset for other text, such as a path.
func serverAt(text string) (config.URL, error) {
	var address sqldb.Address
	err := address.UnmarshalText([]byte(text))
	return address.URL, err
}
