package testserver

import (
	"context"
	"errors"
	"net"
	"os"
	"sync"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/keeptil/keeptil/internal/localserver"
	"github.com/keeptil/keeptil/internal/retry"
)

// FerretDBVariable can give the host:port of a FerretDB without passwords, for tests to use in place of mongod.
const FerretDBVariable = "KEEPTIL_TEST_FERRETDB"

// Mongo is an empty database of one test's own, opened by a user who may do everything.
type Mongo struct {
	*mongo.Database
	// Address is host:port.
	Address    string
	FerretDB   bool
	ReplicaSet bool
}

// URL includes Password.
func (m Mongo) URL() string { return m.URLAt(m.Address) }

// URLAt is the URL by way of another address, such as a proxy's.
func (m Mongo) URLAt(address string) string {
	if m.FerretDB {
		return "mongodb://" + address
	}
	if m.ReplicaSet { // the driver would otherwise go round a proxy, to the address that the node has for itself
		return "mongodb://" + address + "/?directConnection=true"
	}
	return "mongodb://keeptil:" + Password + "@" + address
}

// MongoDB returns a new database, which is dropped when the test ends.
func MongoDB(t testing.TB) Mongo {
	t.Helper()
	var m Mongo
	if os.Getenv(FerretDBVariable) == "" {
		m = mongod(t)
	} else {
		var err error
		m, err = ferretDB()
		if err != nil {
			t.Fatal(err)
		}
	}
	return m.newDatabase(t)
}

// MongoReplicaSet is MongoDB on a replica set of one node, which has transactions. It asks for no password.
func MongoReplicaSet(t testing.TB) Mongo {
	t.Helper()
	return replicaSet(t).newDatabase(t)
}

func (m Mongo) newDatabase(t testing.TB) Mongo {
	m.Database = m.Client().Database(Name())
	t.Cleanup(func() { _ = m.Drop(context.WithoutCancel(t.Context())) })
	return m
}

func (m Mongo) connect() (Mongo, error) {
	client, err := mongo.Connect(options.Client().ApplyURI(m.URL()))
	if err == nil {
		m.Database = client.Database("admin")
	}
	return m, err
}

var ferretDB = sync.OnceValues(func() (Mongo, error) {
	return Mongo{Address: os.Getenv(FerretDBVariable), FerretDB: true}.connect()
})

var mongod = Share("mongod", func(ctx context.Context, dir, path string) (Mongo, []*localserver.Server, error) {
	ports, err := localserver.FreePorts(ctx, 1)
	if err != nil {
		return Mongo{}, nil, err
	}
	// The fewest rounds that the server allows: tests log in hundreds of times.
	server, err := localserver.MongoDB(ctx, path, dir, ports[0], "--auth", "--setParameter", "scramSHA256IterationCount=5000")
	m := Mongo{Address: net.JoinHostPort(localserver.Host, ports[0])}
	if err == nil {
		err = createFirstUser(ctx, m.Address)
	}
	if err == nil {
		m, err = m.connect()
	}
	return m, []*localserver.Server{server}, err
})

var replicaSet = Share("mongod", func(ctx context.Context, dir, path string) (Mongo, []*localserver.Server, error) {
	ports, err := localserver.FreePorts(ctx, 1)
	if err != nil {
		return Mongo{}, nil, err
	}
	server, err := localserver.MongoDB(ctx, path, dir, ports[0], "--replSet", "one", "--oplogSize", "200")
	m := Mongo{Address: net.JoinHostPort(localserver.Host, ports[0]), ReplicaSet: true}
	if err == nil {
		m, err = m.connect()
	}
	if err == nil {
		err = m.initiate(ctx)
	}
	return m, []*localserver.Server{server}, err
})

// initiate returns once the node has elected itself.
func (m Mongo) initiate(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	set := bson.M{"_id": "one", "members": bson.A{bson.M{"_id": 0, "host": m.Address}}}
	if err := m.RunCommand(ctx, bson.M{"replSetInitiate": set}).Err(); err != nil {
		return err
	}
	return retry.Do(ctx, localserver.Polling(time.Minute), func() error {
		hello, err := m.RunCommand(ctx, bson.M{"hello": 1}).Raw()
		if err == nil && !hello.Lookup("isWritablePrimary").Boolean() {
			return errors.New("the node has not elected itself")
		}
		return err
	})
}

// createFirstUser needs no password, since a server with no users lets loopback create one.
func createFirstUser(ctx context.Context, address string) error {
	client, err := mongo.Connect(options.Client().ApplyURI("mongodb://" + address))
	if err != nil {
		return err
	}
	defer func() { _ = client.Disconnect(ctx) }()
	return client.Database("admin").RunCommand(ctx, bson.D{
		{Key: "createUser", Value: "keeptil"}, {Key: "pwd", Value: Password}, {Key: "roles", Value: bson.A{"root"}},
	}).Err()
}
