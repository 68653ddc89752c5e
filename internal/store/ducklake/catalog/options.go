package catalog

import (
	"context"
	"errors"
	"fmt"

	"github.com/keeptil/keeptil/internal/sqldb"
)

// Scope is what an option applies to: the whole lake when it is zero.
type Scope struct {
	// Kind is "schema" or "table".
	Kind string `json:"kind,omitempty"`
	ID   int64  `json:"id,omitempty"`
}

// Option is a row of the metadata table.
type Option struct {
	Key   string `json:"key"`
	Value string `json:"value"`
	Scope Scope  `json:"scope"`
}

// Options are all of a lake's.
type Options []Option

// Options reads them.
func (t Tx) Options(ctx context.Context) (Options, error) {
	return sqldb.All(ctx, t.q, func(o *Option) []any { return []any{&o.Key, &o.Value, &o.Scope.Kind, &o.Scope.ID} },
		fmt.Sprintf("SELECT %s, value, coalesce(%s, ''), coalesce(%s, 0) FROM %s ORDER BY 1, 3, 4",
			t.quote("key"), t.columnOr("metadata", "scope", "''"), t.columnOr("metadata", "scope_id", "0"), t.table("metadata")))
}

// In returns the value from the first of the scopes that has one.
func (os Options) In(key string, scopes ...Scope) (string, bool) {
	for _, scope := range scopes {
		for _, o := range os {
			if o.Key == key && o.Scope == scope {
				return o.Value, true
			}
		}
	}
	return "", false
}

// Global returns the lake-wide value.
func (os Options) Global(key string) (string, bool) { return os.In(key, Scope{}) }

// For returns the value that applies to a table.
func (os Options) For(key string, table Table) (string, bool) {
	return os.In(key, Scope{"table", table.ID}, Scope{"schema", table.SchemaID}, Scope{})
}

// SetOption replaces an option's value, or adds it.
func (t Tx) SetOption(ctx context.Context, o Option) error {
	columns, row := []string{"key", "value"}, []any{o.Key, o.Value}
	if o.Scope != (Scope{}) {
		if !t.has("metadata", "scope") {
			return errors.New("format 0.1 only has options for the whole lake")
		}
		columns, row = append(columns, "scope", "scope_id"), append(row, o.Scope.Kind, o.Scope.ID)
	}
	if err := t.RemoveOption(ctx, o.Key, o.Scope); err != nil {
		return err
	}
	return t.insert(ctx, "metadata", columns, [][]any{row})
}

// RemoveOption removes an option, if it is there.
func (t Tx) RemoveOption(ctx context.Context, key string, scope Scope) error {
	args := t.args()
	statement := "DELETE FROM " + t.table("metadata") + " WHERE " + t.quote("key") + " = " + args.Add(key)
	if t.has("metadata", "scope") {
		statement += fmt.Sprintf(" AND coalesce(scope, '') = %s AND coalesce(scope_id, 0) = %d", args.Add(scope.Kind), scope.ID)
	}
	_, err := t.q.ExecContext(ctx, statement, args.Values...)
	return err
}
