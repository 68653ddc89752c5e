package state

import (
	"context"
	"database/sql"

	"github.com/keeptil/keeptil/internal/sqldb"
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
func (m Memos) Load(ctx context.Context, prefix string) (memos map[string]string, err error) {
	err = m.db.Read(ctx, func(t Tx) error {
		memos, err = t.loadMemos(ctx, m.identity, prefix)
		return err
	})
	return memos, err
}

func (t Tx) loadMemos(ctx context.Context, identity, prefix string) (map[string]string, error) {
	memos := map[string]string{}
	query := `SELECT name, value FROM memos WHERE identity = $1`
	args := []any{identity}
	if prefix != "" {
		query = query + ` AND name >= $2 AND substr(name, 1, $3) = $2`
		args = append(args, []byte(prefix), len(prefix))
	}
	err := sqldb.Each(ctx, t.q, func(rows *sql.Rows) error {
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
			if err := t.saveMemo(ctx, m.identity, name, value); err != nil {
				return err
			}
		}
		return nil
	})
}

func (t Tx) saveMemo(ctx context.Context, identity, name, value string) error {
	err := t.exec(ctx, `DELETE FROM memos WHERE identity = $1 AND name = $2`, identity, []byte(name))
	if err != nil || value == "" {
		return err
	}
	return t.exec(ctx, `INSERT INTO memos VALUES ($1, $2, $3)`, identity, []byte(name), []byte(value))
}
