package mongodb

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/keeptil/keeptil/internal/retention"
)

// marker is a hold's trace in metaCollection. It leaves out the pattern, which may name a person.
type marker struct {
	Hold string `bson:"hold"`
	Name string `bson:"name"`
}

func markerOf(hold retention.Hold) bson.D { return doc("_id", "hold/"+hold.ID) }

// Enforce leaves TTL indexes alone: they are the application's, which would only create them again.
func (s *store) Enforce(ctx context.Context, _ retention.Run, hold retention.Hold) error {
	if err := s.keepIdentity(ctx); err != nil {
		return err
	}
	_, err := s.db.in(metaCollection).UpdateOne(ctx, markerOf(hold),
		doc("$set", marker{Hold: hold.ID, Name: hold.Name}), options.UpdateOne().SetUpsert(true))
	return err
}

func (s *store) Lift(ctx context.Context, _ retention.Run, hold retention.Hold) error {
	_, err := s.db.in(metaCollection).DeleteOne(ctx, markerOf(hold))
	return err
}

func (s *store) Markers(ctx context.Context) (markers []retention.Marker, err error) {
	err = eachDecoded(ctx, s.db, metaCollection, where("hold", "$exists", true), func(m marker) error {
		markers = append(markers, retention.Marker{ID: m.Hold, Name: m.Name})
		return nil
	})
	return markers, err
}
