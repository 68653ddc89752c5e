package retention

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
)

// Limits stop an apply that would do more than its author expected. None is set by default.
type Limits struct {
	MaxPercent *Percent  `json:"max_percent,omitempty"`
	MaxItems   *int64    `json:"max_items,omitempty"`
	MaxBytes   *ByteSize `json:"max_bytes,omitempty"`
}

// Exceeded describes each limit that due breaks, with the values on both sides.
func (l Limits) Exceeded(due Tally, covered int64) []string {
	var broken []string
	if due.Items == 0 {
		return nil
	}
	covered = max(covered, due.Items)
	if l.MaxPercent != nil && float64(due.Items)*100 > float64(*l.MaxPercent)*float64(covered) {
		broken = append(broken, fmt.Sprintf("%d of %d items are due (%.1f%%), over max_percent %v",
			due.Items, covered, float64(due.Items)*100/float64(covered), *l.MaxPercent))
	}
	if l.MaxItems != nil && due.Items > *l.MaxItems {
		broken = append(broken, fmt.Sprintf("%d items are due, over max_items %d", due.Items, *l.MaxItems))
	}
	switch {
	case l.MaxBytes == nil:
	case due.Unsized:
		broken = append(broken, fmt.Sprintf("the size of what is due is unknown, so it may be over max_bytes %d", *l.MaxBytes))
	case due.Bytes > int64(*l.MaxBytes):
		broken = append(broken, fmt.Sprintf("%d bytes are due, over max_bytes %d", due.Bytes, *l.MaxBytes))
	}
	return broken
}

// Percent is a number from 0 to 100, written with or without its sign.
type Percent float64

// UnmarshalText implements encoding.TextUnmarshaler.
func (p *Percent) UnmarshalText(text []byte) error {
	n, err := strconv.ParseFloat(strings.TrimSpace(strings.TrimSuffix(strings.TrimSpace(string(text)), "%")), 64)
	inRange := n >= 0 && n <= 100
	if err != nil || !inRange {
		return fmt.Errorf("%q is not a number from 0 to 100", text)
	}
	*p = Percent(n)
	return nil
}

// ambiguousSize has a point that could mark thousands, or a fraction of a byte.
var ambiguousSize = regexp.MustCompile(`^[1-9]\d{0,2}\.\d{3}(\D|$)|\.\d* *[bB]?$`)

// ByteSize is a number of bytes, written like 1_000_000, 500MB or 2 GiB.
type ByteSize int64

// UnmarshalText implements encoding.TextUnmarshaler.
func (b *ByteSize) UnmarshalText(text []byte) error {
	s := strings.ReplaceAll(strings.TrimSpace(string(text)), "_", "")
	n, err := humanize.ParseBytes(s)
	// humanize drops commas, which would read 1,5 GB as 15 GB.
	if err != nil || strings.Contains(s, ",") || ambiguousSize.MatchString(s) || n > 1<<62 {
		return fmt.Errorf("%q is not a size such as 1_000_000, 500MB or 1.5 GiB", text)
	}
	*b = ByteSize(n)
	return nil
}
