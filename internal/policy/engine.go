package policy

import (
	"cmp"
	"net"
	"strconv"
	"strings"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/tlsfiles"
)

// Engine says where and how widely the work is done.
type Engine struct {
	StoresAtOnce int `json:"stores_at_once"`
	// Temporal is the server's host:port. Without it all stays in one process, and the keys below have no use.
	Temporal  string          `json:"temporal"`
	Namespace string          `json:"namespace"`
	TaskQueue string          `json:"task_queue"`
	APIKey    config.Secret   `json:"api_key"`
	TLS       *tlsfiles.Files `json:"tls"`
	// Plans is the folder through which workers pass their batches, and PlansAt its place.
	Plans   string `json:"plans"`
	PlansAt blob.Place
	blob.Options
}

func defaultEngine() Engine {
	return Engine{StoresAtOnce: 8, Namespace: "default", TaskQueue: "keeptil"}
}

func (p *Policy) readEngine(section *config.Section, keys Engine) {
	e := &p.Engine
	*e = keys
	if e.StoresAtOnce == 0 {
		section.Failf("engine.stores_at_once", "must be at least 1")
	}
	keys.StoresAtOnce = defaultEngine().StoresAtOnce
	if e.Temporal == "" {
		if keys != defaultEngine() {
			section.Failf("engine.temporal", "is required with the other keys for Temporal")
		}
		return
	}
	e.Temporal = strings.TrimSpace(e.Temporal)
	if !isHostAndPort(e.Temporal) {
		section.Failf("engine.temporal", "must be HOST:PORT, such as temporal.internal:7233")
	}
	if p.StateURL.IsZero() {
		section.Failf("state", "must be a postgres:// URL with engine.temporal, since every worker writes to it")
	}
	if e.TLS != nil {
		e.TLS.Check(section, "engine.tls")
	}
	var err error
	e.PlansAt, err = blob.LocateFolder(e.Plans, section.Dir)
	if e.Plans == "" {
		section.Failf("engine.plans", "is required with engine.temporal: a bucket or folder that every worker can reach, such as s3://ops/keeptil")
	} else if err != nil {
		section.Failf("engine.plans", "%v", err)
	} else if err := cmp.Or(e.Check(e.PlansAt), e.CheckEndpoint(e.Plans)); err != nil && len(section.Unset) == 0 {
		section.Failf("engine.plans", "%v", err)
	}
	if e.Versions.OlderThan != nil {
		section.Failf("engine.versions", "does not apply to plans; give their folder a lifecycle rule")
	}
}

// isHostAndPort wants a number for the port, where USER:PASSWORD would have a word.
func isHostAndPort(address string) bool {
	_, port, _ := net.SplitHostPort(address) // a bad address has no port
	_, err := strconv.ParseUint(port, 10, 16)
	return err == nil && !strings.ContainsAny(address, "/@")
}
