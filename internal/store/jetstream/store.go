package jetstream

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/keeptil/keeptil/internal/retention"
)

type store struct {
	*config
	*client
	// restored has, for each stream that is being restored into, the ids of what is in it.
	restored map[string]map[retention.ID]bool
}

func (c *config) Open(context.Context, retention.Access) (retention.Store, error) {
	client, err := c.connect()
	if err != nil {
		return nil, err
	}
	return &store{config: c, client: client, restored: map[string]map[retention.ID]bool{}}, nil
}

func (s *store) Close() error {
	s.conn.Close()
	return nil
}

func (s *store) Stages() []retention.Stage { return []retention.Stage{copyStage{s}, limitStage{s}} }

func (s *store) Describe(ctx context.Context) (d retention.Description, err error) {
	if d.Identity, err = s.identity(ctx); err != nil {
		return d, err
	}
	// Only a stream's info tells the server's time.
	names, err := s.streamNames(ctx)
	for _, name := range names {
		if s.ruleFor(name) == nil {
			continue
		}
		if found, err := s.stream(ctx, name); err != nil {
			return d, err
		} else if found != nil {
			d.Now = found.Now
			break
		}
	}
	return d, err
}

// identity is the best that NATS offers, which gives a JetStream no id. Names such as "nats" are common, so two
// stores may share an identity; each memo therefore names its stream's creation time, and the store that wrote it.
func (s *store) identity(ctx context.Context) (string, error) {
	type accountInfo struct{ Domain string }
	info, err := patiently(ctx, func() (accountInfo, error) {
		info, err := callOnce[accountInfo](ctx, s.client, "INFO", nil)
		if errors.Is(err, nats.ErrNoResponders) && s.conn.Stats().Reconnects == 0 {
			err = fmt.Errorf("nothing answers on %sINFO: JetStream is off, or the domain is wrong", s.prefix)
		}
		return info, err
	})
	if err != nil {
		return "", err
	}
	type userInfo struct{ Data struct{ Account string } }
	user, err := patiently(ctx, func() (userInfo, error) {
		return ask[userInfo](ctx, s.client, &nats.Msg{Subject: "$SYS.REQ.USER.INFO"}, replyTimeout)
	})
	if err != nil && !errors.Is(err, nats.ErrPermissionViolation) {
		return "", fmt.Errorf("ask for the account's name: %w", err)
	}
	place, err := patiently(ctx, func() (string, error) { return s.place(info.Domain) })
	return strings.TrimSuffix(place+"/"+user.Data.Account, "/"), err
}

func (s *store) place(domain string) (string, error) {
	reconnects := s.conn.Stats().Reconnects
	cluster, name, id, address := s.conn.ConnectedClusterName(), s.conn.ConnectedServerName(), s.conn.ConnectedServerId(), s.conn.ConnectedUrl()
	parsed, err := url.Parse(address)
	switch {
	case domain != "":
		return "domain/" + domain, nil
	case err != nil || !s.conn.IsConnected() || s.conn.Stats().Reconnects != reconnects: // those were blank meanwhile
		return "", errDisconnected
	case cluster != "" && cluster != id:
		return "cluster/" + cluster, nil
	case name != id: // a server with no name of its own takes its id, which changes at every start
		return "server/" + name, nil
	case net.ParseIP(parsed.Hostname()).IsLoopback():
		return "address/localhost:" + parsed.Port(), nil
	}
	return "address/" + strings.ToLower(parsed.Host), nil
}

// covered is a stream with the rule that covers it.
type covered struct {
	*stream
	rule *rule
}

// streams reads those streams for which wanted is true. The rule of one that none covers is nil.
func (s *store) streams(ctx context.Context, wanted func(name string, r *rule) bool) ([]covered, error) {
	names, err := s.streamNames(ctx)
	if err != nil {
		return nil, err
	}
	var all []covered
	for _, name := range names {
		r := s.ruleFor(name)
		if strings.HasPrefix(name, markerPrefix) || !wanted(name, r) {
			continue
		}
		if found, err := s.stream(ctx, name); err != nil {
			return nil, err
		} else if found != nil {
			all = append(all, covered{found, r})
		}
	}
	return all, nil
}

func withArchive(_ string, r *rule) bool { return r.archived() }

// planned reads the stream of a batch. It returns nil unless that is still the stream that was planned.
func (s *store) planned(ctx context.Context, batch retention.Batch) (*covered, error) {
	found, err := s.stream(ctx, batch.Scope)
	if err != nil || found == nil || found.version() != batch.Items[0].Version {
		return nil, err
	}
	return &covered{found, s.ruleFor(found.Name)}, nil
}
