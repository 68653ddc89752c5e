package audit

import (
	"bytes"
	"fmt"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/keeptil/keeptil/internal/retention"
)

// A checkpoint is a signed note of three lines: the log's name, its size and its root hash.
// This is the format of c2sp.org/tlog-checkpoint.
func signCheckpoint(tree tlog.Tree, k *key) ([]byte, error) {
	return note.Sign(&note.Note{Text: fmt.Sprintf("%s\n%d\n%s\n", keyName, tree.N, tree.Hash)}, k)
}

func openCheckpoint(signed []byte, verifier note.Verifier) (tlog.Tree, error) {
	// A checkpoint that went through mail or an editor may have other line ends.
	signed = append(bytes.TrimSpace(bytes.ReplaceAll(signed, []byte("\r\n"), []byte("\n"))), '\n')
	n, err := note.Open(signed, note.VerifierList(verifier))
	if err != nil {
		return tlog.Tree{}, tampered("a checkpoint is damaged, or was signed by another key than %s+%08x (%v)", verifier.Name(), verifier.KeyHash(), err)
	}
	var tree tlog.Tree
	var root string
	_, err = fmt.Sscanf(n.Text, keyName+"\n%d\n%s\n", &tree.N, &root)
	if err == nil {
		tree.Hash, err = tlog.ParseHash(root)
	}
	if err != nil {
		return tlog.Tree{}, tampered("a signed note is not a checkpoint (%v)", err)
	}
	return tree, nil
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

func tampered(format string, args ...any) error {
	return VerifyError{"audit log", fmt.Sprintf(format, args...)}
}
