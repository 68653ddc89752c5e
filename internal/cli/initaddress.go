package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
)

// hostAndPort is a server's address without its scheme, and perhaps with a database.
var hostAndPort = regexp.MustCompile(`^(?:[\w.-]+|\[[0-9a-fA-F:]+\]):(\d+)(?:/\w*)?$`)

// usualPorts tell which system such an address is of.
var usualPorts = map[string]string{"6379": "redis", "4222": "nats", "27017": "mongodb", "5432": "postgres", "3306": "mysql"}

func withScheme(address string) (string, error) {
	parts := hostAndPort.FindStringSubmatch(address)
	switch {
	case parts == nil:
		return address, nil
	case usualPorts[parts[1]] == "":
		return "", fmt.Errorf("its port does not tell what sort of server it is; start it with a scheme, as in redis://%s", address)
	}
	return usualPorts[parts[1]] + "://" + address, nil
}

// urlsIn reads one URL, or Celery's list of sentinels.
func urlsIn(address string) (urls []config.URL, err error) {
	scheme, rest, _ := strings.Cut(address, "://")
	for one := range strings.SplitSeq(rest, ";"+scheme+"://") {
		url, err := config.ParseURL(scheme + "://" + one)
		if err != nil {
			return nil, err
		}
		urls = append(urls, url)
	}
	return urls, nil
}

// respell gives an address as a URL or a path, whichever client's form it came in.
func respell(text string) (string, error) {
	_, err := os.Stat(text)
	isPath := err == nil
	if isPath {
		return text, nil
	}
	text, err = withScheme(text)
	if err != nil || !sqldb.NamesDatabase(text) {
		return text, err
	}
	var address sqldb.Address
	if err := address.UnmarshalText([]byte(text)); err != nil {
		return "", err
	}
	if address.File == "" {
		return address.URL.Reveal(), nil
	}
	_, err = address.Stat()
	return address.WithoutSecrets(), err
}

// absolute resolves a path, and keeps the prefix that says what sort of database it is.
func absolute(address string) (string, error) {
	var prefix string
	if sort, path, _ := strings.Cut(address, ":"); sort == "sqlite" || sort == "duckdb" {
		prefix, address = sort+":", path
	}
	if _, err := os.Stat(address); err != nil { // it is not quoted, since it may be a connection string with a password
		return "", retention.Usagef("it is neither a URL, such as redis://localhost:6379, nor a file or folder that exists")
	}
	path, err := filepath.Abs(address)
	return prefix + path, err
}
