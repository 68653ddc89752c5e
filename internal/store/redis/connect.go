package redis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/keeptil/keeptil/internal/retention"
)

// server is one database: on a lone primary, behind sentinels, or across a cluster.
type server struct {
	// client sends a command to whichever primary has its key.
	client goredis.UniversalClient
	// Exactly one of primary and cluster is set, and is client too.
	primary *goredis.Client
	cluster *goredis.ClusterClient
	// options reach any node, once they have its address.
	options  goredis.Options
	replicas map[string]*goredis.Client
	// down has the primaries of a cluster that gave no answer, by address, so that no later batch waits for them again.
	down  map[string]error
	clock retention.Clock
	// clockOffset is how far the server's clock is ahead of ours.
	clockOffset time.Duration
	// refusesSizes is set once MEMORY USAGE has been denied, so that it is not asked for every key.
	refusesSizes bool

	greeting
}

// greeting is what a server says of itself to any user, even one who may not run INFO.
type greeting struct {
	product, version, mode, role string
	// touches is why our own commands would count as access; nil where they do not.
	touches error
}

func (g greeting) major() int {
	major, _, _ := strings.Cut(g.version, ".")
	n, _ := strconv.Atoi(major)
	return n
}

// The client library would write to stderr what it also returns as errors.
var silenceLibrary = sync.OnceFunc(logging.Disable)

func (e *endpoint) connect(ctx context.Context) (*server, error) {
	silenceLibrary()
	dial, err := e.dialer()
	if err != nil {
		return nil, err
	}
	s := &server{replicas: map[string]*goredis.Client{}, down: map[string]error{}, options: goredis.Options{
		Network: e.options.Network, Dialer: dial, Username: e.options.Username, Password: e.options.Password, DB: e.options.DB,
		DialTimeout: e.options.DialTimeout, ReadTimeout: e.options.ReadTimeout, WriteTimeout: e.options.WriteTimeout,
		Protocol: 2, DialerRetries: 1, ContextTimeoutEnabled: true, DisableIdentity: true,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	}}
	seeds := append([]string{e.options.Addr}, e.Addresses...)
	var failures []string
	for _, seed := range seeds {
		err := s.enter(ctx, seed, e.Sentinel)
		if err == nil && seed != seeds[0] && e.Sentinel == nil && s.mode != "cluster" {
			err = errors.New("this is no cluster node, so it cannot stand in for the url's server")
		}
		if err == nil {
			return s, s.route(seeds)
		}
		failures = append(failures, fmt.Sprintf("%s: %v", seed, err))
	}
	return nil, errors.New("connect to " + strings.Join(failures, "; "))
}

// enter finds a primary or a cluster node by way of one address.
func (s *server) enter(ctx context.Context, address string, through *sentinel) (err error) {
	if through != nil {
		address, err = through.primary(ctx, s.options, address)
		if err != nil {
			return err
		}
		s.options.Network = "tcp"
	}
	options := s.options
	options.Addr, options.DB = address, 0 // neither a sentinel nor a cluster has another
	node := goredis.NewClient(&options)
	defer node.Close()
	s.greeting, err = greet(ctx, node)
	if err != nil {
		return err
	}
	switch {
	case s.mode == "sentinel":
		return errors.New("this is a sentinel; name the primary that it watches with `sentinel: {master: NAME}`, or with ?master_name=NAME")
	case s.mode != "cluster" && s.role != "master":
		return fmt.Errorf("%s is a replica; keeptil needs the primary", address)
	}
	s.options.Addr = address
	return nil
}

func (c *sentinel) primary(ctx context.Context, options goredis.Options, address string) (string, error) {
	options.Addr, options.DB, options.Username, options.Password = address, 0, c.Username, c.Password.Reveal()
	client := goredis.NewSentinelClient(&options)
	defer client.Close()
	found, err := client.GetMasterAddrByName(ctx, c.Master).Result()
	if errors.Is(err, goredis.Nil) || err == nil && len(found) != 2 {
		return "", fmt.Errorf("the sentinel watches no master named %q", c.Master)
	} else if err != nil {
		return "", fmt.Errorf("ask the sentinel: %w", err)
	}
	return net.JoinHostPort(found[0], found[1]), nil
}

func greet(ctx context.Context, node *goredis.Client) (greeting, error) {
	reply, err := node.Do(ctx, "hello", 2).Slice()
	if goredis.IsAuthError(err) {
		return greeting{}, errors.New("the server wants a password, or refused the user name and password that it was given")
	} else if err != nil {
		return greeting{}, err
	}
	fields := map[string]string{}
	for pair := range slices.Chunk(reply, 2) {
		fields[fmt.Sprint(pair[0])] = fmt.Sprint(pair[len(pair)-1])
	}
	g := greeting{product: fields["server"], version: fields["version"], mode: fields["mode"], role: fields["role"]}
	g.touches = node.Do(ctx, "client", "no-touch", "on").Err()
	if g.touches != nil && !refused(g.touches) {
		return g, g.touches
	}
	return g, nil
}

// route opens the client that the rest of the package uses.
func (s *server) route(seeds []string) error {
	if s.touches == nil {
		// The mode belongs to the connection, so one that is opened later must not go without it.
		s.options.OnConnect = func(ctx context.Context, conn *goredis.Conn) error {
			return conn.Do(ctx, "client", "no-touch", "on").Err()
		}
	}
	o := s.options
	if s.mode != "cluster" {
		s.primary = goredis.NewClient(&o)
		s.client = s.primary
		return nil
	}
	if o.DB != 0 {
		return fmt.Errorf("the url names database %d, but keeptil reaches only database 0 of a cluster", o.DB)
	}
	s.cluster = goredis.NewClusterClient(&goredis.ClusterOptions{
		Addrs: seeds, Dialer: o.Dialer, OnConnect: o.OnConnect, Username: o.Username, Password: o.Password,
		DialTimeout: o.DialTimeout, ReadTimeout: o.ReadTimeout, WriteTimeout: o.WriteTimeout,
		Protocol: o.Protocol, DialerRetries: o.DialerRetries, ContextTimeoutEnabled: true, DisableIdentity: true,
		MaintNotificationsConfig: o.MaintNotificationsConfig,
	})
	s.client = s.cluster
	return nil
}

// primaries returns the nodes that between them have every key.
func (s *server) primaries(ctx context.Context) ([]*goredis.Client, error) {
	if s.cluster == nil {
		return []*goredis.Client{s.primary}, nil
	}
	var nodes []*goredis.Client
	var lock sync.Mutex
	err := s.cluster.ForEachMaster(ctx, func(_ context.Context, node *goredis.Client) error {
		lock.Lock()
		defer lock.Unlock()
		nodes = append(nodes, node)
		return nil
	})
	if err == nil && len(nodes) == 0 {
		err = errors.New("the cluster has no primary with slots")
	}
	slices.SortFunc(nodes, func(a, b *goredis.Client) int { return cmp.Compare(addressOf(a), addressOf(b)) })
	return nodes, err
}

func (s *server) primaryOf(ctx context.Context, key string) (*goredis.Client, error) {
	if s.cluster == nil {
		return s.primary, nil
	}
	return s.cluster.MasterForKey(ctx, key)
}

func addressOf(node *goredis.Client) string { return node.Options().Addr }

func (s *server) replica(address string) *goredis.Client {
	if s.replicas[address] == nil {
		options := s.options
		options.Network, options.Addr, options.OnConnect = "tcp", address, nil
		if s.cluster != nil {
			options.OnConnect = func(ctx context.Context, conn *goredis.Conn) error { return conn.ReadOnly(ctx).Err() }
		}
		s.replicas[address] = goredis.NewClient(&options)
	}
	return s.replicas[address]
}

func (s *server) Close() error {
	err := s.client.Close()
	for _, replica := range s.replicas {
		err = errors.Join(err, replica.Close())
	}
	return err
}
