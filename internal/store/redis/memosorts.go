package redis

import (
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/expiries"
	"github.com/keeptil/keeptil/internal/storekit/restored"
)

var memoSorts = slices.Concat(expiries.MemoSorts, restored.MemoSorts, []retention.MemoSort{
	{Prefix: uncopiedPrefix, IsReadable: storekit.IsTime, Lost: "whether keys expired before a run could archive them"},
	// A memo that knows only some other shard makes every key count as read just now.
	{Prefix: trustMemo, IsReadable: storekit.IsJSON[map[string]trust], Rebuild: func(string) string { return `{"unknown":{}}` }},
	{In: retention.InPlaces, Prefix: restartedPrefix, IsReadable: storekit.IsJSON[restart], Lost: "until when keys can be older than their expiries show"},
	{In: retention.InPlaces, Prefix: evictionsPlace, IsReadable: storekit.IsJSON[time.Time], Lost: "when the server was seen to have evicted keys"},
})
