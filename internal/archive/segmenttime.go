package archive

import "time"

// TimeOf returns when a segment was written, which its name tells. It is zero for any other text.
func TimeOf(segment string) time.Time {
	entry, _ := parseEntry(segment + manifestEnding)
	return entry.ArchivedAt
}
