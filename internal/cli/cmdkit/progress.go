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
	// quiet runs from the first news after a clear. It ends by itself, since one batch can take long.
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

func (a *App) showProgress(now session.Progress) {
	p := &a.bar
	p.mutex.Lock()
	defer p.mutex.Unlock()
	switch i := slices.IndexFunc(p.working, func(w session.Progress) bool { return w.Store == now.Store }); {
	case now.Finished && i >= 0:
		p.working = slices.Delete(p.working, i, i+1)
	case now.Finished:
	case i >= 0:
		p.working[i] = now
	default:
		p.working = append(p.working, now)
	}
	if len(p.working) == 0 {
		p.drop()
		p.quiet, p.visible = nil, false
		return
	}
	if now = p.working[0]; now.Store != p.now.Store || now.Stage != p.now.Stage || now.Total != p.now.Total {
		p.drop()
	}
	if p.now = now; p.visible {
		p.draw(a.Stderr)
	} else if p.quiet == nil {
		var quiet *time.Timer
		quiet = time.AfterFunc(quietFor, func() {
			p.mutex.Lock()
			defer p.mutex.Unlock()
			if p.quiet == quiet {
				p.visible = true
				p.draw(a.Stderr)
			}
		})
		p.quiet = quiet
	}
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
