package cmdkit

import (
	"errors"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/keeptil/keeptil/internal/retention"
)

// SingleFlag adds a flag that refuses a second value: --match a --match b must not hold b alone.
func SingleFlag(cmd *cobra.Command, name, usage string, set func(string) error) {
	cmd.Flags().Func(name, usage, func(text string) error {
		if cmd.Flags().Changed(name) {
			return errors.New("the flag is given twice, and takes one value")
		}
		return set(text)
	})
}

// TimeFlag adds a flag that takes an ISO 8601 time, "now", or a duration from now such as +30d or -1h.
func (a *App) TimeFlag(cmd *cobra.Command, into *time.Time, name, usage string) {
	SingleFlag(cmd, name, usage, func(text string) (err error) {
		*into, err = a.ParseTime(text)
		return err
	})
}

// UntilFlag is TimeFlag for the end of a period, where a date alone includes that whole day.
func (a *App) UntilFlag(cmd *cobra.Command, into *time.Time, name, usage string) {
	SingleFlag(cmd, name, usage, func(text string) (err error) {
		*into, err = a.ParseTime(text)
		if _, notDate := time.Parse(time.DateOnly, strings.TrimSpace(text)); notDate == nil {
			*into = into.Add(retention.Day - time.Nanosecond)
		}
		return err
	})
}

// ParseTime reads the value of a TimeFlag.
func (a *App) ParseTime(text string) (time.Time, error) {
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

// TextFlag adds a flag that cannot be blank, as it would be from a variable that is not set.
func TextFlag(cmd *cobra.Command, into *string, name, usage string) {
	SingleFlag(cmd, name, usage, func(text string) error {
		*into = text
		if strings.TrimSpace(text) == "" {
			return errors.New("it is empty")
		}
		return nil
	})
}

// Require makes the flags mandatory.
func Require(cmd *cobra.Command, flags ...string) {
	for _, name := range flags {
		cobra.CheckErr(cmd.MarkFlagRequired(name))
	}
}

// CheckReplaceable keeps --out from overwriting anything but an earlier file of the same sort.
func CheckReplaceable(path, sort string, isSame func() bool) error {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && info.Mode().IsRegular() && (info.Size() == 0 || isSame()) {
		return nil
	}
	return retention.Usagef("%s exists and is not %s, so it is not replaced", path, sort)
}
