package jetstream

import (
	"fmt"
	"math"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// isCutShort is true where a limit on size ends the window.
func (w window) isCutShort() bool { return w.Binds != "" && w.Binds != "max_age" }

// needs is the value that the limit which binds would have to have. It is zero where none can be advised.
func (w window) needs() int64 {
	if w.Binds == "max_bytes" {
		return w.NeedsBytes
	}
	return w.NeedsMessages
}

// roundUp keeps two significant digits, since a forecast has no more.
func roundUp(figure float64) int64 {
	unit := math.Pow10(max(int(math.Log10(figure))-1, 0))
	return int64(math.Ceil(figure/unit)) * int64(unit)
}

// report warns if a limit on size will drop messages before their max_age. Otherwise it only describes the window.
func (w window) report(run retention.Run) {
	switch {
	case !w.isCutShort() || w.MaxAge == 0 || w.rejects:
		w.describe(run)
	case w.needs() > 0:
		storekit.Notef(run, retention.Warning, "window", w, "Stream %s will keep messages for about %s instead of %s, because of its %s. Raise that limit to %s, or lower max_age.",
			w.Stream, formatSeconds(w.Window), formatSeconds(w.MaxAge), w.Binds, storekit.PolicyNumber(w.needs()))
	case w.full:
		storekit.Notef(run, retention.Warning, "window", w, "Stream %s has reached its %s, so it will drop messages before they are %s old. Raise that limit if they must stay so long.",
			w.Stream, w.Binds, formatSeconds(w.MaxAge))
	default:
		w.describe(run)
	}
}

func (w window) describe(run retention.Run) {
	var past, future string
	switch {
	case w.Messages == 0:
		past = "is empty"
	case w.isSteady:
		past = fmt.Sprintf("reaches back %s, and took %s messages a second over the last %s", formatSeconds(w.Observed), storekit.RoughRate(w.Rate), formatSeconds(w.RateOver))
	default:
		past = fmt.Sprintf("reaches back %s, and has no steady rate to forecast from", formatSeconds(w.Observed))
	}
	switch {
	case w.Binds == "":
		future = "No limit ends its window."
	case w.isCutShort() && !w.isSteady:
		future = fmt.Sprintf("Its %s may end its window.", w.Binds)
	case w.isCutShort() && w.rejects:
		future = fmt.Sprintf("Its %s has room for %s of messages.", w.Binds, formatSeconds(w.Window))
	default:
		future = fmt.Sprintf("Its %s gives it a window of %s.", w.Binds, formatSeconds(w.Window))
	}
	if w.Allows > 0 {
		future += fmt.Sprintf(" It has room for %s messages a second over %s.", storekit.RoughRate(w.Allows), formatSeconds(w.MaxAge))
	}
	storekit.Notef(run, retention.Info, "window", w, "Stream %s %s. %s", w.Stream, past, future)
}

// warnOfFilling is for a stream with discard: new that is not full yet, and is on its way there.
func (w window) warnOfFilling(run retention.Run) {
	switch {
	case !w.rejects || !w.isCutShort():
	case w.needs() > 0:
		run.Warnf(topicRefusing, "Your application's writes to stream %s will be refused in about %s, when it reaches its %s. Set discard: old on the stream, or raise that limit to %s.",
			w.Stream, storekit.RoughSpan(w.BindsAt.Sub(w.now)), w.Binds, storekit.PolicyNumber(w.needs()))
	case w.isSteady || w.MaxAge == 0 || w.Messages >= uint64(w.capacity/2):
		run.Warnf(topicRefusing, "Your application's writes to stream %s will be refused once it reaches its %s. Set discard: old on the stream, or raise that limit.", w.Stream, w.Binds)
	}
}

func formatSeconds(s float64) string { return storekit.RoughSpan(seconds(s)) }
