package retention

import "fmt"

// MemoError says that a memo is not what keeptil wrote. It leaves out the cause, which could quote the memo.
type MemoError struct{ Key string }

func (e MemoError) Error() string {
	return fmt.Sprintf("the memo %q in keeptil's state is damaged; run `keeptil state repair`", e.Key)
}

// MemoScope says which of a Run's memos a sort is kept in.
type MemoScope int

// The scopes are Run.Memos, Run.Places and Run.KindMemos.
const (
	InMemos MemoScope = iota
	InPlaces
	InKindMemos
)

// Risks are what could go wrong without a memo. Any of them also keeps `prove` from giving a verdict.
type Risks struct {
	// Deletion is set if the memo can keep data from being deleted.
	Deletion bool `json:"deletion,omitempty"`
	// Erasure is set if the memo can tell of data that a search for a person would not find without it.
	Erasure bool `json:"erasure,omitempty"`
}

// MemoSort tells `keeptil state repair` of the memos under one prefix. Each sort whose reader can give a MemoError needs one.
type MemoSort struct {
	In     MemoScope
	Prefix string
	// IsReadable is false for a memo that its reader would refuse.
	IsReadable func(text string) bool
	// Lost says what only the memo knew, and names no item. It is empty if nothing is deleted or proven for want of the memo.
	// Otherwise the memo is dropped only on the operator's word, and leaves a doubt.
	Lost  string
	Risks Risks
	// Rebuild, if set, gives the text that takes a damaged memo's place. Where it gives none, the memo is dropped.
	Rebuild func(key string) string
}
