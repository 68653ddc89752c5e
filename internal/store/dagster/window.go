package dagster

import (
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
)

// window is how long a rule keeps its rows. Zero is a window too, so "never" is what turns a rule off.
type window struct {
	retention.Duration
	never bool
}

func (w *window) UnmarshalText(text []byte) error {
	w.never = slices.Contains([]string{"never", "forever", "off"}, strings.ToLower(strings.TrimSpace(string(text))))
	if w.never {
		return nil
	}
	return w.Duration.UnmarshalText(text)
}

func (w window) String() string {
	if w.never {
		return "never"
	}
	return w.Duration.String()
}

// chooseWindow takes the policy's window, else the variable's, else the default, and says which.
func chooseWindow(s *config.Section, path string, stated *window, variable string, days int) (window, string) {
	chosen, from := retention.Span(retention.Day*time.Duration(days)), ""
	// Deployments that prune from their backup service give the variables its prefix.
	for _, name := range []string{variable, "BACKUP_" + variable} {
		text, set := s.LookupEnv(name)
		if !set {
			continue
		}
		value, ok := wholeDays(text)
		switch {
		case !ok:
			s.Failf(path, "the variable %s must be a whole number of days, such as %d, and under 250 years", name, days)
		case from == "":
			chosen, from = value, name
		case value != chosen && stated == nil:
			s.Failf(path, "the variables %s and %s disagree; unset one", from, name)
		}
	}
	switch {
	case stated != nil:
		return *stated, "from the policy"
	case from != "":
		return window{Duration: chosen}, "from " + from
	}
	return window{Duration: chosen}, "the default"
}

var digits = regexp.MustCompile(`^\d+$`)

func wholeDays(text string) (retention.Duration, bool) {
	text = strings.TrimSpace(text)
	d, err := retention.ParseDuration(text + "d")
	return d, err == nil && digits.MatchString(text)
}
