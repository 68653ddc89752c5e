package policy

import (
	"cmp"
	"regexp"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/sqldb"
)

// notAPath finds other ways to write a database's address. As a file's name, one would put its password on the disk and in messages.
var notAPath = regexp.MustCompile(`(?i)://|(^|\s)(host|dbname|user|password)\s*=`)

func (p *Policy) readState(section *config.Section, text string) {
	const forms = "must be the path of a SQLite file, or the address of a PostgreSQL database, such as postgres://HOST/DATABASE"
	if !sqldb.NamesDatabase(text) {
		if notAPath.MatchString(text) || config.HasCredentials(text) {
			section.Failf("state", forms)
			return
		}
		p.State = section.Abs(text)
		return
	}
	var address sqldb.Address
	err := address.UnmarshalText([]byte(text))
	p.Secrets = append(p.Secrets, address.Secrets()...)
	switch {
	case err != nil:
		section.Failf("state", "%v", err)
	case address.Dialect == sqldb.Postgres:
		p.StateURL = address.URL
	case address.Dialect == sqldb.SQLite:
		p.State = section.Abs(address.File)
	default:
		section.Failf("state", forms)
	}
}

// StateName says where the state is, without secrets.
func (p *Policy) StateName() string { return cmp.Or(p.StateURL.String(), p.State) }
