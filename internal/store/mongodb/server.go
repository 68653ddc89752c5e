package mongodb

import (
	"context"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
)

// server is what a server can do to make a delete safe.
type server struct {
	ferretDB bool
	// transactions is true of a replica set and of a sharded cluster.
	transactions bool
}

func (d database) server(ctx context.Context) (server, error) {
	build, err := d.RunCommand(ctx, doc("buildInfo", 1)).Raw()
	if err != nil {
		return server{}, fmt.Errorf("read the server's version: %w", err)
	}
	// FerretDB can be told to answer as a replica set, and has no transactions even then.
	if !build.Lookup("ferretdb").IsZero() || !build.Lookup("ferretdbVersion").IsZero() {
		return server{ferretDB: true}, nil
	}
	var hello struct {
		SetName string `bson:"setName"`
		Message string `bson:"msg"`
	}
	if err := d.RunCommand(ctx, doc("hello", 1)).Decode(&hello); err != nil {
		return server{}, fmt.Errorf("read the server's topology: %w", err)
	}
	return server{transactions: hello.SetName != "" || hello.Message == "isdbgrid"}, nil
}

// inTransaction commits all of work or none. Work reads one snapshot, and the server refuses its write to a
// document that has changed since. The driver then calls work again, so it must start afresh each time.
func (d database) inTransaction(ctx context.Context, work func(context.Context) error) error {
	session, err := d.Client().StartSession()
	if err != nil {
		return fmt.Errorf("start a session: %w", err)
	}
	defer session.EndSession(ctx)
	attempt := func(ctx context.Context) (any, error) { return nil, work(ctx) }
	_, err = session.WithTransaction(ctx, attempt, options.Transaction().SetReadConcern(readconcern.Snapshot()))
	return err
}
