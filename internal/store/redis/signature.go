package redis

import (
	"hash/crc32"
	"time"
)

// sign moves a deadline earlier, by less than the slack, so that its milliseconds tell in which second it was written.
//
// A replica counts our write as an access. If we did too, each run would extend the key on the strength of
// the one before, for ever. The signature lets a later run tell that touch from a read, with no memory per key.
func (s slide) sign(deadline, now time.Time) time.Time {
	return time.UnixMilli(deadline.UnixMilli() - s.offset(deadline, now.Unix()))
}

// signed reports whether a replica's idle time dates from our writing the key's expiry.
func (s slide) signed(key keyState, idle time.Duration) bool {
	first, last := key.from.Add(-idle-tick).Unix(), key.to.Add(tick-idle).Unix()
	return !key.expiry.IsZero() && s.offset(key.expiry, first) <= last-first
}

func (s slide) offset(expiry time.Time, second int64) int64 {
	// The expiry of a changed window says nothing of when the key was read, so its signature must not fit.
	window := s.TTL.String()
	for _, m := range s.minimums {
		window += " " + m.Length.String()
	}
	salt := int64(crc32.ChecksumIEEE([]byte(window)))
	return modulo(expiry.UnixMilli()-second-salt, s.slack().Milliseconds())
}

func modulo(n, m int64) int64 { return (n%m + m) % m }
