package audit

import (
	"fmt"
	"slices"
	"strings"

	"golang.org/x/mod/sumdb/tlog"
)

const handoverPurpose = "keeptil key handover 1"

// Handover passes the log from one key to the next. Both sign it, so whoever trusts one of them can trust the other.
type Handover struct {
	// Size and Root are those of the log before the rotation's own record. The old key signs nothing longer.
	Size         int64     `json:"size"`
	Root         tlog.Hash `json:"root"`
	OldKey       string    `json:"old_key"`
	NewKey       string    `json:"new_key"`
	OldSignature []byte    `json:"old_signature"`
	NewSignature []byte    `json:"new_signature"`
}

func newHandover(tree tlog.Tree, from, to *key) *Handover {
	h := &Handover{Size: tree.N, Root: tree.Hash, OldKey: from.public, NewKey: to.public}
	h.OldSignature = from.signFor(handoverPurpose, h.message())
	h.NewSignature = to.signFor(handoverPurpose, h.message())
	return h
}

func (h Handover) message() []byte {
	return fmt.Appendf(nil, "%d\n%s\n%s\n%s\n", h.Size, h.Root, h.OldKey, h.NewKey)
}

func (h Handover) isSigned() bool {
	// A key that cannot be read has signed nothing.
	byOld, _ := Signed(h.OldKey, handoverPurpose, h.message(), h.OldSignature)
	byNew, _ := Signed(h.NewKey, handoverPurpose, h.message(), h.NewSignature)
	return byOld && byNew
}

// Handovers are all those of one log, oldest first.
type Handovers []Handover

// keys returns the log's keys, oldest first, if the handovers join them all to the trusted one.
func (hs Handovers) keys(trusted string) ([]string, error) {
	if len(hs) == 0 {
		return []string{trusted}, nil
	}
	keys := []string{hs[0].OldKey}
	for _, h := range hs {
		if h.OldKey != keys[len(keys)-1] || slices.Contains(keys, h.NewKey) || !h.isSigned() {
			return nil, tampered("the rotation in record %d is not signed by the key then in force and a new one", h.Size)
		}
		keys = append(keys, h.NewKey)
	}
	if !slices.Contains(keys, trusted) {
		return nil, tampered("it was signed by another key than %s, which is none of its earlier ones either", keyID(trusted))
	}
	return keys, nil
}

// Successor follows the handovers from a trusted key to the newest.
func (hs Handovers) Successor(trusted string) (string, error) {
	keys, err := hs.keys(strings.TrimSpace(trusted))
	if err != nil {
		return "", err
	}
	return keys[len(keys)-1], nil
}
