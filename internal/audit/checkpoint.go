package audit

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
)

// A checkpoint is a signed note of three lines: the log's name, its size and its root hash.
// This is the format of c2sp.org/tlog-checkpoint.
func signCheckpoint(tree tlog.Tree, k *key) ([]byte, error) {
	return note.Sign(&note.Note{Text: fmt.Sprintf("%s\n%d\n%s\n", keyName, tree.N, tree.Hash)}, k)
}

// tidy undoes what mail or an editor may have done to a checkpoint's line ends.
func tidy(signed []byte) []byte {
	return append(bytes.TrimSpace(bytes.ReplaceAll(signed, []byte("\r\n"), []byte("\n"))), '\n')
}

func openCheckpoint(signed []byte, verifier note.Verifier) (tlog.Tree, error) {
	if _, err := note.Open(tidy(signed), note.VerifierList(verifier)); err != nil {
		return tlog.Tree{}, tampered("a checkpoint is damaged, or was signed by another key than %s+%08x (%v)", verifier.Name(), verifier.KeyHash(), err)
	}
	return claimedTree(signed)
}

// claimedTree reads a checkpoint without checking its signature.
func claimedTree(signed []byte) (tlog.Tree, error) {
	var tree tlog.Tree
	var root string
	_, err := fmt.Sscanf(string(tidy(signed)), keyName+"\n%d\n%s\n", &tree.N, &root)
	if err == nil {
		tree.Hash, err = tlog.ParseHash(root)
	}
	if err != nil || tree.N < 1 {
		return tlog.Tree{}, tampered("a checkpoint is damaged")
	}
	return tree, nil
}

// signedTree returns the tree of the log's own checkpoint. With no public key, it takes the checkpoint's word.
func signedTree(ctx context.Context, tx state.Tx, publicKey string) (tlog.Tree, error) {
	checkpoint, err := tx.Checkpoint(ctx)
	if err != nil || checkpoint == nil {
		return tlog.Tree{}, err
	}
	if publicKey == "" {
		return claimedTree(checkpoint)
	}
	return openWith(checkpoint, publicKey)
}

func openWith(checkpoint []byte, publicKey string) (tlog.Tree, error) {
	verifier, err := parsePublicKey(publicKey)
	if err != nil {
		return tlog.Tree{}, err
	}
	return openCheckpoint(checkpoint, verifier)
}

func parsePublicKey(text string) (note.Verifier, error) {
	verifier, err := note.NewVerifier(strings.TrimSpace(text))
	if err != nil {
		return nil, retention.Usagef("not a public key as `keeptil audit key` prints it: %w", err)
	}
	return verifier, nil
}

// VerifyError means that the evidence does not verify.
type VerifyError struct{ Of, Cause string }

func (e VerifyError) Error() string { return "the " + e.Of + " does not verify: " + e.Cause }

func isUnverified(err error) bool {
	_, unverified := errors.AsType[VerifyError](err)
	return unverified
}

func tampered(format string, args ...any) error {
	return VerifyError{"audit log", fmt.Sprintf(format, args...)}
}
