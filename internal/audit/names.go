package audit

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"regexp"
	"unicode/utf8"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
)

// Salt turns names into digests, for what is signed, sent away or kept for ever. A state has one for life, and
// it never leaves the state, so nobody else can test a guessed name against a digest.
type Salt []byte

const (
	digestPrefix = "salted:"
	digestBytes  = 12
)

var digestPattern = regexp.MustCompile(`^` + digestPrefix + `[0-9a-f]{24}$`)

// IsDigest reports whether text has the form of a name's digest.
func IsDigest(text string) bool { return digestPattern.MatchString(text) }

// Digest stands for a name.
func (s Salt) Digest(name string) string {
	mac := hmac.New(sha256.New, s)
	mac.Write([]byte(name))
	return digestPrefix + hex.EncodeToString(mac.Sum(nil)[:digestBytes])
}

// Pattern stands for a hold's pattern. That of a whole store names nothing, and stays as it is.
func (s Salt) Pattern(match retention.Pattern) string {
	if match.String() == wholeStore {
		return wholeStore
	}
	return s.Digest(match.String())
}

const wholeStore = "*"

// OpenSalt returns the state's salt, and makes it on first use. tx must be one that writes.
func OpenSalt(ctx context.Context, tx state.Tx) (Salt, error) {
	salt, err := tx.Salt(ctx)
	if err != nil || salt != nil {
		return salt, err
	}
	salt = []byte(rand.Text())
	return salt, tx.SaveSalt(ctx, salt)
}

// pins stands for a hold's pins, and is empty if there are none. No pattern is such a text, so the two never share a digest.
func (s Salt) pins(pins []string) string {
	if len(pins) == 0 {
		return ""
	}
	text := []byte{0xff}
	for _, pin := range pins {
		pin = asInJSON(pin)
		text = fmt.Appendf(text, "%d:%s", len(pin), pin)
	}
	return s.Digest(string(text))
}

// check tells this salt from another.
func (s Salt) check() string { return s.Digest("") }

// asInJSON is text as it comes back from JSON, which replaces each byte that is not UTF-8.
func asInJSON(text string) string {
	if utf8.ValidString(text) {
		return text
	}
	return string([]rune(text))
}

// withoutNames gives a record's hold as the log has it. The state's own row of the hold keeps the pattern and the pins.
func withoutNames(ctx context.Context, tx state.Tx, record Record) (*retention.Hold, error) {
	hold := *record.Hold
	hold.Pins = nil
	if record.Type == Release && IsDigest(hold.Match.String()) { // its pattern was lost
		return &hold, nil
	}
	salt, err := OpenSalt(ctx, tx)
	if err != nil {
		return nil, err
	}
	hold.Match, err = retention.ParsePattern(salt.Pattern(hold.Match))
	return &hold, err
}

// namesItems reports whether the record has a hold's pattern itself, as those of an older keeptil do.
func (r Record) namesItems() bool {
	return r.Hold != nil && r.Hold.Match.String() != wholeStore && !IsDigest(r.Hold.Match.String())
}
