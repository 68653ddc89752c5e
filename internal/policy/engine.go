package policy

import "github.com/keeptil/keeptil/internal/retention"

const defaultStoresAtOnce = 8

// Engine says where and how widely the work is done.
type Engine struct {
	StoresAtOnce int `json:"stores_at_once"`
}

func (p *Policy) readEngine(section *retention.Section, keys Engine) {
	if p.Engine = keys; keys.StoresAtOnce == 0 {
		section.Failf("engine.stores_at_once", "must be at least 1")
	}
}
