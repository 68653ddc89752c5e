package cli

import (
	"sync"
	"time"

	"github.com/schollz/progressbar/v3"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
)

// quietFor keeps the bar from flashing up on short work.
const quietFor = 500 * time.Millisecond

// progress is the bar on stderr. Whatever else writes to the terminal clears it first.
type progress struct {
	mutex sync.Mutex
	bar   *progressbar.ProgressBar
	// of is the work that the bar shows, without its count.
	of    engine.Progress
	since time.Time
}

func (p *progress) clear() {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.drop()
	p.since = time.Time{}
}

func (p *progress) drop() {
	if p.bar != nil {
		_ = p.bar.Finish() // a bar that cannot be drawn is no reason to stop
		p.bar = nil
	}
}

func (a *app) showProgress(now engine.Progress) {
	p := &a.bar
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if p.since.IsZero() {
		p.since = a.Clock()
	}
	done := now.Done
	if now.Done = 0; now != p.of {
		p.drop()
	}
	if a.Clock().Sub(p.since) < quietFor {
		return
	}
	if p.bar == nil {
		total, doing := now.Total, "applying "
		if total == 0 {
			total, doing = -1, "scanning "
		}
		p.of, p.bar = now, progressbar.NewOptions64(total, progressbar.OptionSetWriter(a.Stderr), progressbar.OptionShowCount(),
			progressbar.OptionSetDescription(retention.Printable(doing+now.Store+" "+now.Stage)), progressbar.OptionSetWidth(20),
			progressbar.OptionClearOnFinish(), progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionSetSpinnerChangeInterval(0))
	}
	_ = p.bar.Set64(done) // as above
}
