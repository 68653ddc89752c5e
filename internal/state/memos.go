package state

import (
	"context"
	"database/sql"
)

// Memos are one store's memos. They implement retention.Memos.
type Memos struct {
	db       *DB
	identity string
	claims   []Claim
}

// Memos returns the memos of the store with the given identity. They can be saved only while the claims hold.
func (d *DB) Memos(identity string, claims ...Claim) Memos {
	return Memos{db: d, identity: identity, claims: claims}
}

// Load returns the memos whose keys start with prefix.
func (m Memos) Load(ctx context.Context, prefix string) (map[string]string, error) {
	memos := map[string]string{}
	query := `SELECT name, value FROM memos WHERE identity = $1`
	args := []any{m.identity}
	if prefix != "" {
		query = query + ` AND name >= $2 AND substr(name, 1, $3) = $2`
		args = append(args, []byte(prefix), len(prefix))
	}
	err := m.db.each(ctx, func(rows *sql.Rows) error {
		var name, value string
		err := rows.Scan(&name, &value)
		memos[name] = value
		return err
	}, query, args...)
	return memos, err
}

// Save writes all the memos or none. An empty value removes its memo.
func (m Memos) Save(ctx context.Context, memos map[string]string) error {
	if len(memos) == 0 {
		return nil
	}
	return m.db.Write(ctx, func(t Tx) error {
		if err := t.Verify(ctx, m.claims...); err != nil {
			return err
		}
		for name, value := range memos {
			err := t.exec(ctx, `DELETE FROM memos WHERE identity = $1 AND name = $2`, m.identity, []byte(name))
			if err == nil && value != "" {
				err = t.exec(ctx, `INSERT INTO memos VALUES ($1, $2, $3)`, m.identity, []byte(name), []byte(value))
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}
