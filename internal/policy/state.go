package policy

import (
	"cmp"
	"regexp"
	"strings"

	"github.com/keeptil/keeptil/internal/config"
)

// notAPath finds other ways to write a database's address. As a file's name, one would put its password on the disk and in messages.
var notAPath = regexp.MustCompile(`(?i)^(postgres(ql)?|jdbc|sqlite3?):|(^|\s)(host|dbname|user|password)\s*=`)

func (p *Policy) readState(section *config.Section, address string) {
	if !strings.Contains(address, "://") && !notAPath.MatchString(address) && !config.HasCredentials(address) {
		p.State = section.Abs(address)
		return
	}
	url, err := config.ParseURL(address)
	p.Secrets = append(p.Secrets, url.Secrets()...)
	scheme, _, _ := strings.Cut(strings.ToLower(strings.TrimSpace(address)), "://")
	switch {
	case scheme != "postgres" && scheme != "postgresql":
		section.Failf("state", "must be the path of a SQLite file, or a postgres:// URL")
	case err != nil:
		section.Failf("state", "%v", err)
	default:
		p.StateURL = url
	}
}

// StateName says where the state is, without secrets.
func (p *Policy) StateName() string { return cmp.Or(p.StateURL.String(), p.State) }
