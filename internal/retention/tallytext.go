package retention

import (
	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
)

// SizeText spells the bytes, and is empty where none are known.
func (t Tally) SizeText() string {
	switch {
	case t.Bytes <= 0:
		return ""
	case t.Unsized:
		return "at least " + humanize.IBytes(uint64(t.Bytes))
	}
	return humanize.IBytes(uint64(t.Bytes))
}

// Spell gives the count with its noun, if there is one, and with its bytes if any are known: "3 files (84 B)".
func (t Tally) Spell(noun string) string {
	text := humanize.Comma(t.Items)
	if noun != "" {
		text += " " + english.PluralWord(int(t.Items), noun, "")
	}
	if t.Bytes > 0 {
		text += " (" + t.SizeText() + ")"
	}
	return text
}
