package mongodb

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/stall"
)

// keeptil's own collections, in the store's database. Each is made when it is first needed.
const (
	// metaCollection has the store's identity and the markers of holds.
	metaCollection collectionName = "keeptil_meta"
	// undoCollection has copies of the conversations that are being deleted, and is otherwise empty.
	undoCollection collectionName = "keeptil_undo"
	// copiesCollection lists the documents that were restored into other databases.
	copiesCollection collectionName = "keeptil_restored"
)

// The URL's serverSelectionTimeoutMS overrides this, and its timeoutMS the limit for an operation.
const connectTimeout = 10 * time.Second

// heartbeat is shorter than the driver's 10 seconds, so that a server is asked several times before the wait for it ends.
const heartbeat = connectTimeout / 4

const identityID = "identity"

type store struct {
	*Config
	db database
	// identity and hasCopies are set by Describe.
	identity  string
	hasCopies bool
	// linked tells of each link that has been tried whether it led from a child to a parent.
	linked map[link]bool
	// holdChecker and remembered are set by the first CheckHold. Pins, which follows it, has no memos to read.
	holdChecker *holdChecker
	remembered  []string
}

func (c *Config) Open(context.Context, retention.Access) (retention.Store, error) {
	return c.connect(options.Client())
}

func (c *Config) connect(base *options.ClientOptions) (*store, error) {
	// Whatever the URL says: a lagging secondary would hide a new message, and a write
	// that a failover can roll back is neither an undo copy nor a deletion.
	client, err := mongo.Connect(base.SetAppName("keeptil").SetServerSelectionTimeout(stall.AtMost(connectTimeout)).SetTimeout(stall.Limit()).
		SetHeartbeatInterval(heartbeat).ApplyURI(c.URL.forDriver.Reveal()).
		SetReadPreference(readpref.Primary()).SetReadConcern(&readconcern.ReadConcern{}).SetWriteConcern(writeconcern.Majority()))
	if err != nil {
		return nil, fmt.Errorf("connect to %s: %w", c.URL, err)
	}
	return &store{Config: c, db: database{client.Database(string(c.Database))}, linked: map[link]bool{}}, nil
}

func (s *store) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), stall.AtMost(connectTimeout))
	defer cancel()
	return s.db.Client().Disconnect(ctx)
}

func (s *store) Stages() []retention.Stage {
	return []retention.Stage{erasureStage{s}, stage{s}, copyStage{s}}
}

func (s *store) Describe(ctx context.Context) (retention.Description, error) {
	var err error
	s.identity, err = s.identify(ctx)
	if err != nil {
		return retention.Description{}, err
	}
	s.hasCopies, err = s.db.has(ctx, copiesCollection, bson.D{})
	if err != nil {
		return retention.Description{}, err
	}
	var hello struct {
		LocalTime time.Time `bson:"localTime"`
	}
	if err := s.db.RunCommand(ctx, doc("hello", 1)).Decode(&hello); err != nil {
		return retention.Description{}, fmt.Errorf("read the server's clock: %w", err)
	}
	return retention.Description{Identity: string(s.Database) + "/" + s.identity, Now: hello.LocalTime}, nil
}

// identify borrows a collection's UUID, since a database has none and a plan may not write one.
// Before anything comes to depend on it, keepIdentity stores it, and from then on collections may come and go.
func (s *store) identify(ctx context.Context) (string, error) {
	var kept struct {
		UUID string `bson:"uuid"`
	}
	err := s.db.in(metaCollection).FindOne(ctx, doc("_id", identityID)).Decode(&kept)
	if err == nil {
		return kept.UUID, nil
	} else if !errors.Is(err, mongo.ErrNoDocuments) {
		return "", fmt.Errorf("read database %s at %s: %w", s.Database, s.URL, err)
	}
	catalog, err := s.db.catalog(ctx)
	if err != nil {
		return "", err
	}
	for _, name := range catalog.names() {
		if catalog[name].uuid() != "" {
			return catalog[name].uuid(), nil
		}
	}
	// An empty database can be restored to, so it needs an identity too. Diagnose refuses to plan for one.
	return fmt.Sprintf("%.16x", sha256.Sum256([]byte(s.Location()))), nil
}

func (s *store) keepIdentity(ctx context.Context) error {
	_, err := s.db.in(metaCollection).UpdateOne(ctx, doc("_id", identityID),
		doc("$setOnInsert", doc("uuid", s.identity)), options.UpdateOne().SetUpsert(true))
	if err != nil {
		return fmt.Errorf("write to %s: %w", metaCollection, err)
	}
	return nil
}

// startApply is the one step that every apply takes, whether or not anything is due.
func (s *store) startApply(ctx context.Context, run retention.Run) error {
	if err := s.Recover(ctx, run); err != nil {
		return err
	}
	catalog, err := s.db.catalog(ctx)
	if err != nil {
		return err
	}
	return rememberCollections(ctx, run, catalog)
}

func (s *store) Features() retention.Features {
	return retention.Features{
		CheckHold:   s.CheckHold,
		Pins:        s.Pins,
		Enforce:     s.Enforce,
		CopiesHeld:  true,
		Bypass:      "the application, a TTL index or a size cap",
		Lift:        s.Lift,
		NameRecords: s.NameRecords,
		StoredNames: s.storedNames,
		Trace:       s.Trace,
		Markers:     s.Markers,
		Lifetimes:   s.Lifetimes,
		Find:        s.Find,
		FindText:    s.FindText,
		Diagnose:    s.Diagnose,
		Recover:     s.startApply,
		Restore:     s.Restore,
	}
}
