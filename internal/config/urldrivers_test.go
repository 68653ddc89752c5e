package config_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	goredis "github.com/redis/go-redis/v9"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/connstring"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/sqldb"
)

// reading is what a client library makes of an address. None of these functions connects, or looks a name up.
type reading struct {
	hosts    []string
	password string
}

func readByPgx(u config.URL) (reading, error) {
	config, err := sqldb.PostgresConfig(u)
	if err != nil {
		return reading{}, err
	}
	hosts := []string{fmt.Sprint(config.Host, ":", config.Port)}
	for _, fallback := range config.Fallbacks {
		hosts = append(hosts, fmt.Sprint(fallback.Host, ":", fallback.Port))
	}
	return reading{slices.Compact(hosts), config.Password}, nil
}

func readByMySQL(u config.URL) (reading, error) {
	config, err := sqldb.MySQLConfig(u)
	if err != nil {
		return reading{}, err
	}
	return reading{[]string{config.Addr}, config.Passwd}, nil
}

func readByRedis(u config.URL) (reading, error) {
	options, err := goredis.ParseURL(u.Reveal())
	if err != nil {
		return reading{}, err
	}
	return reading{[]string{options.Addr}, options.Password}, nil
}

func readByMongo(u config.URL) (reading, error) {
	parsed, err := connstring.Parse(u.Reveal())
	if err != nil {
		return reading{}, err
	}
	return reading{parsed.Hosts, parsed.Password}, nil
}

func readByHTTP(u config.URL) (reading, error) {
	parsed, err := url.Parse(u.Reveal())
	if err != nil {
		return reading{}, err
	}
	password, _ := parsed.User.Password()
	return reading{[]string{parsed.Host}, password}, nil
}

// dialLog notes where NATS would connect to.
type dialLog struct{ hosts []string }

func (d *dialLog) Dial(_, address string) (net.Conn, error) {
	d.hosts = append(d.hosts, address)
	return nil, errors.New("this test connects to nothing")
}

func readByNATS(u config.URL) (reading, error) {
	var dialed dialLog
	_, err := nats.Connect(u.Reveal(), nats.SetCustomDialer(&dialed), nats.SkipHostLookup(), nats.DontRandomize())
	if len(dialed.hosts) == 0 {
		return reading{}, err
	}
	return reading{hosts: dialed.hosts}, nil
}

// The words of which passwords are made. No template has any of them.
var passwordWords = []string{"qzx", "Wvk", "7357", "j9j.example"}

func randomPassword(random *rand.Rand) string {
	marks := []string{"@", "@", "/", "?", "#", "%", "%41", ",", ":", " ", "\n", "=", "&", ";", "[", "]", "://", `"`, `\`, "^", "é", "!", "+"}
	var password strings.Builder
	for range 1 + random.IntN(7) {
		from := marks
		if random.IntN(2) == 0 {
			from = passwordWords
		}
		password.WriteString(from[random.IntN(len(from))])
	}
	return password.String()
}

func hasPasswordWord(text string) bool {
	return slices.ContainsFunc(passwordWords, func(word string) bool { return strings.Contains(text, word) })
}

func TestNoPartOfAPasswordIsTakenForSomethingElse(t *testing.T) {
	one, two := []string{"one:1"}, []string{"one:1", "two:2"}
	for _, c := range []struct {
		template, public string
		hosts            []string
		read             func(config.URL) (reading, error)
	}{
		{"postgres://me:PW@one:1/d", "postgres://one:1/d", one, readByPgx},
		{"postgres://me:PW@one:1", "postgres://one:1", one, readByPgx},
		{"postgres://me:PW@one:1,two:2/d?sslmode=disable", "postgres://one:1,two:2/d?sslmode=disable", two, readByPgx},
		{"postgres://one:1/d?password=PW", "postgres://one:1/d", one, readByPgx},
		{"postgres://one:1?password=PW", "postgres://one:1", one, readByPgx},
		{"mysql://me:PW@one:1/d", "mysql://one:1/d", one, readByMySQL},
		{"redis://:PW@one:1/0", "redis://one:1/0", one, readByRedis},
		{"mongodb://me:PW@one:1,two:2/d?authSource=admin", "mongodb://one:1,two:2/d?authSource=admin", two, readByMongo},
		{"nats://me:PW@one:1", "nats://one:1", one, readByNATS},
		{"nats://PW@one:1, nats://PW@two:2", "nats://one:1, nats://two:2", two, readByNATS},
		{"https://me:PW@one:1/hook", "https://one:1/hook", one, readByHTTP},
	} {
		t.Run(c.template, func(t *testing.T) {
			random := rand.New(rand.NewPCG(11, 1))
			inQuery := strings.Contains(c.template, "=PW")
			for range 1500 {
				password := randomPassword(random)
				encoded := strings.ReplaceAll(url.QueryEscape(password), "+", "%20")
				u, err := config.ParseURL(strings.ReplaceAll(c.template, "PW", encoded))
				if err != nil || u.String() != c.public || !slices.Contains(u.Secrets(), password) {
					t.Fatalf("with %q encoded, the address is %s (%v)", password, u, err)
				}
				got, err := c.read(u)
				if err != nil || !slices.Equal(got.hosts, c.hosts) || u.Scheme() != "nats" && got.password != password {
					t.Fatalf("with %q encoded, the client reads %q (%v)", password, got, err)
				}

				if inQuery && strings.Contains(password, "&") && strings.Contains(password, "=") {
					continue // that is a password and one more parameter, to anyone
				}
				u, err = config.ParseURL(strings.ReplaceAll(c.template, "PW", password))
				if err != nil {
					if hasPasswordWord(err.Error()) {
						t.Fatalf("the refusal of %q is: %v", password, err)
					}
					continue
				}
				got, err = c.read(u)
				if u.String() != c.public || err == nil && !slices.Equal(got.hosts, c.hosts) || hasPasswordWord(fmt.Sprint(err)) {
					t.Fatalf("with %q, the address is %s, and the client reads %q (%v)", password, u, got.hosts, err)
				}
			}
		})
	}
}
