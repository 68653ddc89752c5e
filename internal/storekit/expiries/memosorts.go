package expiries

import (
	"encoding/base64"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

const lostSample = "the expiries that the last run saw, by which a restarted window shows"

// MemoSorts are those of samples and of lifted expiries. Without them an item can only live longer than it seems to.
var MemoSorts = []retention.MemoSort{
	{Prefix: liftedPrefix, IsReadable: storekit.IsJSON[[]Deadline], Lost: "the expiries that keys had before a hold lifted them"},
	{Prefix: checksumsPrefix, IsReadable: isWords, Lost: lostSample},
	{Prefix: partPrefix, IsReadable: isWords, Lost: lostSample},
}

// isWords reports whether a memo has the form that both halves of a sample have.
func isWords(text string) bool {
	words, err := base64.StdEncoding.DecodeString(text)
	return err == nil && len(words) > 0 && len(words)%4 == 0
}
