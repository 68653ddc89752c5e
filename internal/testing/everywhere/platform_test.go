package everywhere

import (
	"fmt"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/config"
)

// person is somebody whose data is in every store. Their values overlap with those of others, as u7 does with u70.
type person struct {
	// email finds the row in the SQL store that teaches user. The user's conversation in MongoDB teaches thread.
	email, user, thread string
	// marker is in the payload of each of their records, and is no part of anybody else's.
	marker string
}

func personNumber(n int) person {
	return person{email: fmt.Sprintf("p%d@example.com", n), user: fmt.Sprintf("u%d", n), thread: fmt.Sprintf("t%d", n), marker: fmt.Sprintf("MARK%04dER", n)}
}

// planted is one store with everybody's data in it.
type planted struct {
	// keys are the store's part of the policy, unindented and without kind. They have `personal`.
	// If the kind can archive, a rule sends some of each person's records to the archive `cold` on the first apply.
	// No rule takes a marker for good within a day.
	keys string
	// env has the variables that the keys use.
	env map[string]string
	// dump reads all that the store physically has, history and old files too, decoded. It uses none of keeptil's code.
	// What the server cannot be made to forget, such as its write-ahead log, is left out.
	dump func() string
	// write, if set, adds a new record of a person, as the application would. It runs beside apply, so it returns its error.
	write func(person) error
}

// platform is one kind's part of the test.
type platform struct {
	kind config.Kind
	// plant starts the servers, and writes several records of each person: current ones, and also deleted or replaced ones where the kind has a history.
	plant func(t *testing.T, now time.Time, people []person) planted
}

// platforms has a store's name for each kind. Each kind's file adds its own in an init function.
var platforms = map[string]platform{}
