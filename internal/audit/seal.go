package audit

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/keeptil/keeptil/internal/state"
)

// A sealed memo is kept beside the log, and is replaced from time to time. The log's key signs it together with its name and the
// log's size and root. So whoever can only edit the state can neither forge one, nor bring one from another log that has the same key.
// They can delete it, or put back an older one. Each reader must therefore be right without it.

const sealPurpose = "keeptil sealed memo 1"

// sealed is stored as its signature, a space and its JSON.
type sealed struct {
	Name  string          `json:"name"`
	Size  int64           `json:"size"`
	Root  tlog.Hash       `json:"root"`
	Value json.RawMessage `json:"value"`
}

// Seal saves a value as a sealed memo.
func Seal[T any](ctx context.Context, tx state.Tx, l *Log, name string, value T) error {
	tree, signer, err := l.head(ctx, tx, storedHashes(ctx, tx))
	if err != nil {
		return err
	}
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return sealed{Name: name, Size: tree.N, Root: tree.Hash, Value: text}.save(ctx, tx, signer)
}

func (s sealed) save(ctx context.Context, tx state.Tx, signer *key) error {
	text, err := json.Marshal(s)
	if err != nil {
		return err
	}
	signature := base64.StdEncoding.EncodeToString(signer.signFor(sealPurpose, text))
	return tx.SaveSealedMemo(ctx, s.Name, signature+" "+string(text))
}

// Unseal returns nil unless the key has sealed a memo of that name. It gives a VerifyError if the log no longer starts as it did then.
func Unseal[T any](ctx context.Context, tx state.Tx, publicKey, name string) (*T, error) {
	memos, err := readSealed(ctx, tx, publicKey, name)
	i := slices.IndexFunc(memos, func(memo sealed) bool { return memo.Name == name })
	if err != nil || i < 0 {
		return nil, err
	}
	if err := checkExtends(ctx, tx, publicKey, memos[i]); err != nil {
		return nil, err
	}
	value := new(T)
	return value, json.Unmarshal(memos[i].Value, value)
}

// readSealed returns the memos that the key has sealed, and whose names start with prefix. With no key, it takes their word.
func readSealed(ctx context.Context, tx state.Tx, publicKey, prefix string) (found []sealed, err error) {
	memos, err := tx.SealedMemos(ctx, prefix)
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(memos)) {
		encoded, text, _ := strings.Cut(memos[name], " ")
		var memo sealed
		usable := json.Unmarshal([]byte(text), &memo) == nil && memo.Name == name
		if usable && publicKey != "" {
			signature, _ := base64.StdEncoding.DecodeString(encoded) // one that cannot be read signs nothing
			usable, err = Signed(publicKey, sealPurpose, []byte(text), signature)
		}
		if err != nil {
			return nil, err
		}
		if usable {
			found = append(found, memo)
		}
	}
	return found, nil
}

// checkExtends proves that the log's checkpoint signs the records that each memo was sealed over. With no key, it proves nothing.
func checkExtends(ctx context.Context, tx state.Tx, publicKey string, memos ...sealed) error {
	if publicKey == "" || len(memos) == 0 {
		return nil
	}
	tree, err := signedTree(ctx, tx, publicKey)
	if err != nil {
		return err
	}
	hashes := storedHashes(ctx, tx)
	for _, memo := range memos {
		if memo.Size > tree.N {
			return tampered("its checkpoint signs %d records where it once had %d, so it was truncated", tree.N, memo.Size)
		}
		if memo.Size == 0 {
			continue
		}
		proof, err := tlog.ProveTree(tree.N, memo.Size, hashes)
		if err != nil {
			return err
		}
		if tlog.CheckTree(proof, tree.N, tree.Hash, memo.Size, memo.Root) != nil {
			return tampered("its first %d records are not those that it once had", memo.Size)
		}
	}
	return nil
}

// reseal hands the sealed memos over to the log's next key.
func reseal(ctx context.Context, tx state.Tx, old, next *key) error {
	memos, err := readSealed(ctx, tx, old.public, "")
	for i := 0; err == nil && i < len(memos); i++ {
		err = memos[i].save(ctx, tx, next)
	}
	return err
}
