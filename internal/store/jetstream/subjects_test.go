package jetstream

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	js "github.com/nats-io/nats.go/jetstream"
)

func pick(random *rand.Rand, choices ...string) string { return choices[random.IntN(len(choices))] }

func randomSubject(random *rand.Rand, choices ...string) string {
	tokens := make([]string, 1+random.IntN(4))
	for i := range tokens {
		tokens[i] = pick(random, choices...)
	}
	return strings.Join(tokens, ".")
}

func randomFilter(random *rand.Rand) string {
	if random.IntN(20) == 0 {
		return ">"
	}
	return randomSubject(random, "a", "b", "a*", "*", "*") + pick(random, "", "", ".>")
}

func TestSubjectsAreComparedAsTheServerDoes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 50_000 {
		one, other := randomFilter(random), randomFilter(random)
		if subjectFilter(one).includes(other) != server.SubjectMatchesFilter(other, one) {
			t.Fatalf("the server differs on whether %q includes %q", one, other)
		}
		if subjectFilter(one).overlaps(other) != server.SubjectsCollide(one, other) {
			t.Fatalf("the server differs on whether %q overlaps %q", one, other)
		}
		odd := randomSubject(random, "a", "é", "", "*", ">", "a*", ">>", " ")
		if isLiteralSubject(odd) != server.IsValidLiteralSubject(odd) {
			t.Fatalf("the server differs on whether %q is literal", odd)
		}
	}
}

func randomTransform(random *rand.Rand) js.SubjectTransformConfig {
	source := randomFilter(random)
	choices := []string{"x", "$KV", "{{partition(7)}}"}
	wildcards := strings.Count(strings.ReplaceAll(source, "a*", ""), "*")
	for n := 1; n <= wildcards; n++ {
		cut := pick(random, "left", "Right", "splitFromLeft", "SplitFromRight", "slicefromleft", "sliceFromRight")
		choices = append(choices, fmt.Sprint("$", n), fmt.Sprintf("{{ Wildcard( %d ) }}", n), fmt.Sprintf("{{split(%d,-)}}", n),
			fmt.Sprintf("{{partition(%d, %d,1)}}", random.IntN(100), n), fmt.Sprintf("{{%s(%d, %d)}}", cut, n, random.IntN(6)))
	}
	destination := randomSubject(random, choices...)
	if strings.HasSuffix(source, ">") {
		destination += ".>"
	}
	return js.SubjectTransformConfig{Source: source, Destination: destination}
}

func TestSubjectsAreTransformedAsTheServerDoes(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	taken := 0
	for range 20_000 {
		transform := randomTransform(random)
		theirs, err := server.NewSubjectTransform(transform.Source, transform.Destination)
		if err != nil {
			t.Fatalf("%+v: %v", transform, err)
		}
		subject := randomSubject(random, "a", "a", "b", "a*", "abcd", "abcdefg", "-a--b-", "--a-b", "--", "é1")
		want, _ := theirs.Match(subject)
		got := applied(transform, subject)
		if got != want {
			t.Fatalf("%+v makes %q of %q, and the server makes %q", transform, got, subject, want)
		}
		if want != "" {
			taken++
		}
	}
	if taken < 1000 {
		t.Errorf("only %d subjects were transformed", taken)
	}
}

func TestATransformIsUndoneWhateverItAdds(t *testing.T) {
	for _, destination := range []string{"to.$2.$1.>", "{{partition(9,1)}}.$1.{{wildcard(2)}}.>", "{{random(1000)}}.$1.$2.>"} {
		theirs, err := server.NewSubjectTransform("from.*.*.>", destination)
		if err != nil {
			t.Fatal(err)
		}
		const subject = "from.ann.7.x.y"
		got, fits := undo(js.SubjectTransformConfig{Source: "from.*.*.>", Destination: destination}, theirs.TransformSubject(subject))
		if !fits || got != subject {
			t.Errorf("%s is undone to %q (%v)", destination, got, fits)
		}
	}
}

func TestErrorCodesAreTheServers(t *testing.T) {
	for ours, theirs := range map[js.ErrorCode]server.ErrorIdentifier{
		codeClusterUnavailable: server.JSClusterNotAvailErr, codeNotLeader: server.JSClusterNotLeaderErr,
		codeSequenceNotFound: server.JSSequenceNotFoundErrF, codeDeleteFailed: server.JSStreamMsgDeleteFailedF,
		codeMaxBytesRequired: server.JSStreamMaxBytesRequired, codeStreamOffline: server.JSStreamOfflineErr,
	} {
		if int(ours) != int(theirs) {
			t.Errorf("the code %d should be %d", ours, theirs)
		}
	}
}
