package lakefs

import (
	"cmp"
	"fmt"
	"net/url"
	"regexp"
	"strings"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
)

const (
	apiPath   = "/api/v1"
	uriScheme = "lakefs://"
)

// pagePath matches the path of a page of lakeFS's own, or of a call of its API. It captures the
// prefix that a proxy may put before those, and the repository that the page shows.
var pagePath = regexp.MustCompile(`^(.*?)(?:/api/v1)?/repositories(?:/([^/]+).*)?$|^/(?:setup|auth/(?:login|credentials|users|groups|policies))(?:/.*)?$`)

// endpoint is a server, as an address that was pasted from lakectl's settings or from a browser gives it.
type endpoint struct {
	// server has no /api/v1 and no slash at its end.
	server string
	isPage bool
	// repository is the one that the page shows, if any.
	repository string
}

// readEndpoint leaves out the credentials.
func readEndpoint(address config.URL) endpoint {
	text, _, _ := strings.Cut(address.String(), "#")
	text, _, _ = strings.Cut(text, "?")
	text = strings.TrimRight(text, "/")
	scheme, rest, _ := strings.Cut(text, "://")
	host, _, _ := strings.Cut(rest, "/")
	page := pagePath.FindStringSubmatch(rest[len(host):])
	if page == nil || strings.HasSuffix(text, apiPath) {
		return endpoint{server: strings.TrimSuffix(text, apiPath)}
	}
	return endpoint{server: scheme + "://" + host + page[1], isPage: true, repository: page[2]}
}

// CheckEndpoint says what is wrong with a server's address.
func CheckEndpoint(address config.URL) error {
	parsed, err := url.Parse(address.Reveal())
	switch {
	case address.Scheme() != "http" && address.Scheme() != "https":
		return retention.Usagef("must start with http:// or https://")
	case err != nil: // its words would quote the address
		return retention.Usagef("must be a valid URL")
	case parsed.User != nil, strings.ContainsAny(address.Reveal(), "?#") && !readEndpoint(address).isPage:
		return retention.Usagef("must be the server's address alone, with no credentials and no query")
	}
	return nil
}

// takeURIs reads lakefs://REPO as REPO, in a list of repositories.
func takeURIs(section *config.Section, path string, repositories retention.Globs) {
	for i, g := range repositories {
		rest, isURI := strings.CutPrefix(g.String(), uriScheme)
		if !isURI {
			continue
		}
		name, inside, _ := strings.Cut(rest, "/")
		plain, err := retention.ParseGlob(name)
		switch {
		case err != nil:
			section.Failf(fmt.Sprint(path, ".", i), "%q names no repository", g)
		case inside != "":
			section.Failf(fmt.Sprint(path, ".", i), "%q names a branch or a path; write %s%s, and narrow a rule with its branches and prefix", g, uriScheme, name)
		}
		repositories[i] = plain
	}
}

// refuseURIAsPrefix catches a prefix that would select nothing.
func refuseURIAsPrefix(section *config.Section, path string, prefix retention.Prefix) {
	rest, isURI := strings.CutPrefix(string(prefix), uriScheme)
	if !isURI {
		return
	}
	_, rest, _ = strings.Cut(rest, "/")
	_, inBranch, _ := strings.Cut(rest, "/")
	section.Failf(path, "is a path with no repository or branch before it; write prefix: %q", cmp.Or(inBranch, "*"))
}
