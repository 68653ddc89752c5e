package sqlrows

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"github.com/keeptil/keeptil/internal/sqldb"
)

// TableName is a table as a policy names it: TABLE or SCHEMA.TABLE, with an odd name quoted as in SQL.
type TableName struct {
	written       string
	schema, table identifier
}

type identifier struct {
	text   string
	quoted bool
}

const identifierForm = `("(?:[^"]|"")+"|` + "`(?:[^`]|``)+`" + `|[\pL\pN_$]+)`

var (
	tableNameForm = regexp.MustCompile(`^(?:` + identifierForm + `\.)?` + identifierForm + `$`)
	needsNoQuotes = regexp.MustCompile(`^[a-z_][a-z0-9_]*$`)
)

// UnmarshalText implements encoding.TextUnmarshaler.
func (n *TableName) UnmarshalText(text []byte) error {
	parts := tableNameForm.FindStringSubmatch(string(text))
	if parts == nil {
		return fmt.Errorf(`%q is not a table's name; write SCHEMA.TABLE, and quote an odd name as in SQL: 'public."Log ins"'`, text)
	}
	*n = TableName{written: string(text), schema: unquote(parts[1]), table: unquote(parts[2])}
	return nil
}

func unquote(text string) identifier {
	if !strings.HasPrefix(text, `"`) && !strings.HasPrefix(text, "`") {
		return identifier{text: text}
	}
	mark := text[:1]
	return identifier{text: strings.ReplaceAll(text[1:len(text)-1], mark+mark, mark), quoted: true}
}

func (n TableName) String() string { return n.written }

// resolve spells the name as the database stores it.
func (n TableName) resolve(dialect sqldb.Dialect, defaultSchema string) (schema, table string) {
	spell := func(part identifier) string {
		if dialect == sqldb.SQLite || dialect == sqldb.Postgres && !part.quoted {
			return strings.ToLower(part.text)
		}
		return part.text
	}
	return cmp.Or(spell(n.schema), defaultSchema), spell(n.table)
}

// Is reports whether the name is that of a table, without asking the database.
func (n TableName) Is(dialect sqldb.Dialect, defaultSchema, schema, table string) bool {
	ownSchema, ownTable := n.resolve(dialect, defaultSchema)
	return ownSchema == schema && (ownTable == table || dialect == sqldb.SQLite && strings.EqualFold(ownTable, table))
}

// PolicyName is the text of the table's TableName.
func (t *Relation) PolicyName() string {
	spell := func(name string) string {
		if needsNoQuotes.MatchString(name) {
			return name
		}
		return `"` + strings.ReplaceAll(name, `"`, `""`) + `"`
	}
	return spell(t.Schema) + "." + spell(t.Name)
}
