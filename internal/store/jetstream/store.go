package jetstream

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

type store struct {
	*Config
	*client
	// user is what identity was told.
	user userInfo
	// restoredStreams names those that there were when the store was opened.
	restoredStreams []string
	// targets are the streams that are being restored into.
	targets map[string]*restoreTarget
	// unreadable has the error of each stream that could not be read.
	unreadable map[string]error
	// markers has those of each marker stream that has been read. Such a stream never changes.
	markers map[string][]retention.Marker
	// lastFinder spares each stream that is archived from reading the configs of all the others.
	lastFinder *finder
}

func (c *Config) Open(context.Context, retention.Access) (retention.Store, error) {
	s, err := c.open()
	if err != nil {
		return nil, err
	}
	return s, nil
}

func (c *Config) open() (*store, error) {
	client, err := c.connect()
	if err != nil {
		return nil, err
	}
	return &store{
		Config: c, client: client, targets: map[string]*restoreTarget{}, unreadable: map[string]error{}, markers: map[string][]retention.Marker{},
	}, nil
}

func (s *store) Close() error {
	s.conn.Close()
	return nil
}

func (s *store) Stages() []retention.Stage {
	return []retention.Stage{erasureStage{s}, raiseStage{s}, copyStage{store: s}, limitStage{s}, restoredStage{s}}
}

func (s *store) Describe(ctx context.Context) (d retention.Description, err error) {
	d.Identity, err = s.identity(ctx)
	if err != nil {
		return d, err
	}
	s.restoredStreams, err = s.restoredNames(ctx)
	if err != nil {
		return d, err
	}
	// Only a stream's info tells the server's time. One that cannot be read is reported where it is needed.
	names, err := s.streamNames(ctx)
	for _, name := range names {
		if s.ruleFor(name) == nil && !slices.Contains(s.restoredStreams, name) {
			continue
		}
		found, err := s.readStream(ctx, name)
		if err == nil && found != nil {
			d.Now = found.Now
			break
		}
	}
	return d, err
}

// identity is made of names, since NATS gives a JetStream no id. Names such as "nats" are common, so two
// stores may share an identity. Each memo therefore names its stream's creation time, and its author.
func (s *store) identity(ctx context.Context) (string, error) {
	type accountInfo struct{ Domain string }
	info, err := retrying(ctx, func() (accountInfo, error) {
		info, err := callOnce[accountInfo](ctx, s.client, "INFO", nil)
		if errors.Is(err, nats.ErrNoResponders) && s.conn.Stats().Reconnects == 0 {
			err = fmt.Errorf("nothing answers on %sINFO: JetStream is off, or the domain is wrong", s.prefix)
		}
		return info, err
	})
	if err != nil {
		return "", err
	}
	type userReply struct{ Data userInfo }
	user, err := retrying(ctx, func() (userReply, error) {
		return roundTrip[userReply](ctx, s.client, &nats.Msg{Subject: "$SYS.REQ.USER.INFO"}, replyTimeout)
	})
	if err != nil && !errors.Is(err, nats.ErrPermissionViolation) {
		return "", fmt.Errorf("ask for the account's name: %w", err)
	}
	s.user = user.Data
	place, err := retrying(ctx, func() (string, error) { return s.place(info.Domain) })
	return strings.TrimSuffix(place+"/"+user.Data.Account, "/"), err
}

func (s *store) author(run retention.Run) storekit.Author {
	return storekit.Author{Store: run.Store, Location: s.Location()}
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

// Features implements retention.Store.
func (s *store) Features() retention.Features {
	return retention.Features{
		CheckHold:   checkHold,
		Enforce:     s.Enforce,
		CopiesHeld:  true,
		Bypass:      "the stream's own limits, a purge or a delete",
		Lift:        s.Lift,
		NameRecords: s.NameRecords,
		Find:        s.Find,
		FindText:    s.FindText,
		Markers:     s.Markers,
		Lifetimes:   s.Lifetimes,
		Trace:       s.Trace,
		Diagnose:    s.Diagnose,
		Restore:     s.Restore,
		Spread:      &retention.Spread{Split: s.Split, ScanPart: s.ScanPart, Sharing: s.Sharing, OpenShare: s.OpenShare, Finish: s.Finish},
	}
}
