package sqlrows

import (
	"errors"
	"fmt"
	"strings"

	"github.com/keeptil/keeptil/internal/sqldb"
)

// lexicon has what a dialect takes for the start of a quotation, and for that of a comment, a placeholder or a variable.
var lexicon = map[sqldb.Dialect]struct{ quotes, refused string }{
	sqldb.Postgres: {`'"`, "$"},
	sqldb.MySQL:    {"'`", "$?#@"},
	sqldb.SQLite:   {"'\"`[", "$?#@:"},
}

// Enclose puts an operator's condition in parentheses that it cannot get out of, so that joining it with AND can only narrow.
func Enclose(dialect sqldb.Dialect, condition string) (string, error) {
	words := lexicon[dialect]
	var enclosed strings.Builder
	depth := 0
	for rest := condition; rest != ""; {
		token := rest[:1]
		var err error
		switch {
		case strings.Contains(words.quotes, token):
			token, err = quotation(rest)
		case strings.HasPrefix(rest, "--") || strings.HasPrefix(rest, "/*"):
			err = errors.New("must have no comment")
		case token == `"`:
			err = errors.New("has a double quote, which MySQL can take for text or for a name; write 'text' and `name`")
		case strings.Contains(words.refused+";\\\x00", token):
			err = fmt.Errorf("must be one condition, with no %q outside quotes", token)
		case token == "(":
			depth++
		case token == ")":
			depth--
		}
		if err != nil {
			return "", err
		}
		if depth < 0 {
			return "", errors.New("closes a parenthesis that it did not open")
		}
		rest = rest[len(token):]
		// SQLite takes a misspelt "name" for a text, and the condition could then be true of every row.
		if dialect == sqldb.SQLite && token[0] == '"' {
			token = sqldb.MySQL.Quote(unquote(token).text)
		}
		enclosed.WriteString(token)
	}
	if depth > 0 {
		return "", errors.New("opens a parenthesis that it does not close")
	}
	return "(" + enclosed.String() + ")", nil
}

// quotation returns the quoted text or name that starts some SQL, with its marks.
func quotation(sql string) (string, error) {
	mark := sql[0]
	if mark == '[' {
		mark = ']'
	}
	for i := 1; i < len(sql) && sql[i] != 0; i++ {
		switch {
		case sql[i] != mark:
		case sql[i-1] == '\\':
			return "", errors.New("has a backslash before a quote, which servers read in different ways; write a quote twice instead")
		case mark != ']' && i+1 < len(sql) && sql[i+1] == mark:
			i++
		default:
			return sql[:i+1], nil
		}
	}
	return "", errors.New("opens a quote that it does not close")
}
