package cli

import (
	"errors"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/keeptil/keeptil/internal/retention"
)

// singleFlag adds a flag that refuses a second value: --match a --match b must not hold b alone.
func singleFlag(cmd *cobra.Command, name, usage string, set func(string) error) {
	cmd.Flags().Func(name, usage, func(text string) error {
		if cmd.Flags().Changed(name) {
			return errors.New("the flag is given twice, and takes one value")
		}
		return set(text)
	})
}

// timeFlag adds a flag that takes an ISO 8601 time, "now", or a duration from now such as +30d or -1h.
func (a *app) timeFlag(cmd *cobra.Command, into *time.Time, name, usage string) {
	singleFlag(cmd, name, usage, func(text string) (err error) {
		*into, err = a.parseTime(text)
		return err
	})
}

// untilFlag is timeFlag for the end of a period, where a date alone includes that whole day.
func (a *app) untilFlag(cmd *cobra.Command, into *time.Time, name, usage string) {
	singleFlag(cmd, name, usage, func(text string) (err error) {
		*into, err = a.parseTime(text)
		if _, notDate := time.Parse(time.DateOnly, strings.TrimSpace(text)); notDate == nil {
			*into = into.Add(retention.Day - time.Nanosecond)
		}
		return err
	})
}

func (a *app) parseTime(text string) (time.Time, error) {
	now, word := a.Clock().UTC(), strings.ToLower(strings.TrimSpace(text))
	if word == "now" {
		return now, nil
	}
	if rest, ahead := strings.CutPrefix(word, "+"); ahead {
		d, err := retention.ParseDuration(rest)
		return d.After(now), err
	}
	if rest, back := strings.CutPrefix(word, "-"); back {
		d, err := retention.ParseDuration(rest)
		return d.Before(now), err
	}
	t, err := retention.ParseTime(text)
	if err == nil && t.IsZero() { // that would read as the flag left out
		err = errors.New("the year 1 is too early")
	}
	return t, err
}

// textFlag adds a flag that cannot be blank, as it would be from a variable that is not set.
func textFlag(cmd *cobra.Command, into *string, name, usage string) {
	singleFlag(cmd, name, usage, func(text string) error {
		if *into = text; strings.TrimSpace(text) == "" {
			return errors.New("it is empty")
		}
		return nil
	})
}

func require(cmd *cobra.Command, flags ...string) {
	for _, name := range flags {
		cobra.CheckErr(cmd.MarkFlagRequired(name))
	}
}

// checkReplaceable keeps --out from overwriting anything but an earlier file of the same sort.
func checkReplaceable(path, sort string, isSame func() bool) error {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && info.Mode().IsRegular() && (info.Size() == 0 || isSame()) {
		return nil
	}
	return retention.Usagef("%s exists and is not %s, so it is not replaced", path, sort)
}
