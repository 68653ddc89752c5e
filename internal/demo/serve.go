package demo

import "strings"

// ForServing leaves the work to serve, with something to do on its page. The hold stays, which puts
// one obligation at risk, and a limit stops one store.
func (d *Demo) ForServing() error {
	d.Steps = d.Steps[:1]
	for i, s := range d.samples {
		if strings.HasPrefix(strings.TrimSpace(s.store), "pipelines:") {
			d.samples[i].store += "  limits: {max_percent: 75}\n"
		}
	}
	return d.writePolicy()
}
