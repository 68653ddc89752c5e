package cmdkit

import (
	"io"
	"slices"
	"sync"
	"time"

	"github.com/schollz/progressbar/v3"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
)

// quietFor keeps the bar from flashing up on short work.
const quietFor = 500 * time.Millisecond

// progress is the bar on stderr. Whatever else writes to the terminal clears it first.
type progress struct {
	mutex sync.Mutex
	bar   *progressbar.ProgressBar
	now   session.Progress
	// working has the latest news of each store at work. The bar stays with the first until that is finished.
	working []session.Progress
	// quiet delays the bar after each clear. It is a timer, since no further progress may come for the whole of a slow batch.
	quiet   *time.Timer
	visible bool
}

func (p *progress) clear() {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.drop()
	p.quiet, p.visible = nil, false
}

func (p *progress) drop() {
	if p.bar != nil {
		_ = p.bar.Finish() // a bar that cannot be drawn is no reason to stop
		p.bar = nil
	}
}

func (a *App) showProgress(news session.Progress) {
	p := &a.bar
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.record(news)
	if len(p.working) == 0 {
		p.drop()
		p.quiet, p.visible = nil, false
		return
	}
	first := p.working[0]
	if first.Store != p.now.Store || first.Stage != p.now.Stage || first.Total != p.now.Total {
		p.drop()
	}
	p.now = first
	if p.visible {
		p.draw(a.Stderr)
	} else if p.quiet == nil {
		p.drawLater(a.Stderr)
	}
}

// record keeps a store's latest progress, or forgets a store that has finished.
func (p *progress) record(news session.Progress) {
	i := slices.IndexFunc(p.working, func(w session.Progress) bool { return w.Store == news.Store })
	switch {
	case news.Finished && i >= 0:
		p.working = slices.Delete(p.working, i, i+1)
	case news.Finished:
	case i >= 0:
		p.working[i] = news
	default:
		p.working = append(p.working, news)
	}
}

// drawLater shows the bar after quietFor, unless it has been cleared by then.
func (p *progress) drawLater(to io.Writer) {
	var quiet *time.Timer
	quiet = time.AfterFunc(quietFor, func() {
		p.mutex.Lock()
		defer p.mutex.Unlock()
		if p.quiet == quiet {
			p.visible = true
			p.draw(to)
		}
	})
	p.quiet = quiet
}

func (p *progress) draw(to io.Writer) {
	if p.bar == nil {
		total, doing := p.now.Total, "applying "
		if total == 0 {
			total, doing = -1, "scanning "
		}
		p.bar = progressbar.NewOptions64(total, progressbar.OptionSetWriter(to), progressbar.OptionShowCount(),
			progressbar.OptionSetDescription(retention.Printable(doing+p.now.Store+" "+p.now.Stage)), progressbar.OptionSetWidth(20),
			progressbar.OptionClearOnFinish(), progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionSetSpinnerChangeInterval(0))
	}
	_ = p.bar.Set64(p.now.Done) // as above
}
