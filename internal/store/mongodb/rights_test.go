package mongodb

import (
	"context"
	"fmt"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/keeptil/keeptil/internal/localserver"
	"github.com/keeptil/keeptil/internal/retry"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// userWith makes a user who may read the database, and has more actions on some collections. It returns the user's URL.
func (w *world) userWith(actions map[string][]string) string {
	w.t.Helper()
	name := testserver.Name()
	privileges := bson.A{}
	for collection, some := range actions {
		privileges = append(privileges, d("resource", d("db", w.db.Name(), "collection", collection), "actions", some))
	}
	w.command("createRole", name, "privileges", privileges, "roles", bson.A{"read"})
	w.command("createUser", name, "pwd", testserver.Password, "roles", bson.A{name})
	return fmt.Sprintf("mongodb://%s:%s@%s/%s", name, testserver.Password, w.db.Address, w.db.Name())
}

func TestAPlanNamesThePrivilegesThatApplyLacks(t *testing.T) {
	w := newWorld(t, conversations+logs)
	w.needMongoDB("roles")
	w.conversation(1, 90, 80)
	w.insert("logs", d("_id", 1, "at", w.ago(50)))
	w.requireNotes(w.plan().Stores[0].Notes, "rights")
	planAs := func(actions map[string][]string, want ...string) {
		t.Helper()
		w.Load(policyFor(w.userWith(actions), w.db.Name(), conversations+logs))
		report := w.plan()
		w.requireCounts(report.Rules[0], 1, 0, 0)
		w.requireNotes(report.Stores[0].Notes, "rights", want...)
	}
	planAs(nil, "insert on keeptil_meta and keeptil_undo", "put back")
	planAs(map[string][]string{"": {"insert", "update"}}, "lacks remove on events, keeptil_undo, logs and threads.")
	enough := map[string][]string{
		"keeptil_meta": {"insert", "update"}, "keeptil_undo": {"insert", "remove"},
		"threads": {"insert", "remove"}, "events": {"insert", "remove"},
	}
	planAs(enough, "lacks remove on logs.")
	enough["logs"] = []string{"remove"}
	planAs(enough)
	w.applyRemoves(threadName(1), "events/1.0", "logs/1")

	w.Load(policyFor(w.userWith(nil), w.db.Name(), ""))
	w.requireNotes(w.plan().Stores[0].Notes, "rights")
}

func TestAPlanSaysThatASecondaryTakesNoWrites(t *testing.T) {
	w := newWorldOn(t, testserver.MongoReplicaSet(t), logs)
	w.insert("logs", d("_id", 1, "at", w.ago(50)))
	// This server checks no privileges, so a user who has too few loses nothing.
	w.Load(policyFor(w.userWith(nil)+"?directConnection=true", w.db.Name(), logs))
	w.requireNotes(w.plan().Stores[0].Notes, "rights")

	admin := w.db.Client().Database("admin")
	w.must(admin.RunCommand(t.Context(), d("replSetStepDown", 600, "force", true)).Err())
	defer func() {
		ctx := context.WithoutCancel(t.Context())
		w.must(admin.RunCommand(ctx, d("replSetFreeze", 0)).Err())
		w.must(retry.Do(ctx, localserver.Polling(time.Minute), func() error {
			_, err := w.db.Collection("logs").InsertOne(ctx, d())
			return err
		}))
	}()
	report := w.rules(logs).plan()
	w.requireCounts(report.Rules[0], 1, 0, 0)
	w.requireNotes(report.Stores[0].Notes, "rights", "is not the primary")
}
