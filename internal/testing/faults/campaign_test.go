package faults

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/testing/testserver"
)

var (
	wanted    = flag.Int("faults", 0, "go on until this many faults have fired; 0 is the short campaign")
	timeLimit = flag.Duration("for", 0, "begin no trial after this time")
	atOnce    = flag.Int("at-once", 12*runtime.GOMAXPROCS(0), "how many trials run side by side; they spend most of their time waiting")
	seed      = flag.Uint64("seed", 1, "chooses the trials")
	oneTrial  = flag.Int("trial", 0, "run only the seed's trial of this number")
	oneMoment = flag.String("at", "", "with -trial, the moment of its fault, such as change-3 or piece-70")
	binary    = flag.String("binary", "", "the keeptil to test; left out, it is built")
)

func TestMain(m *testing.M) { testserver.Main(m) }

// campaign is what the trials share.
type campaign struct {
	t       *testing.T
	program string
	lengths lengths
}

func TestCampaign(t *testing.T) {
	c := &campaign{t: t, program: buildProgram(t)}
	switch {
	case *oneTrial > 0:
		c.runDrawn(*oneTrial)
	case *wanted > 0:
		c.runLong()
	default:
		c.runShort()
		t.Run("AWorkerGivesUpOnASilentMongoDB", c.stallWorkersMongoDB)
	}
}

func buildProgram(t *testing.T) string {
	if *binary != "" {
		path, err := filepath.Abs(*binary)
		must(t, err)
		return path
	}
	path := filepath.Join(t.TempDir(), "keeptil")
	args := []string{"build", "-buildvcs=false", "-o", path}
	// Built as the tests were, it needs only linking.
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args = append(args, "-race")
	}
	if output, err := exec.CommandContext(t.Context(), "go", append(args, "../../../cmd/keeptil")...).CombinedOutput(); err != nil {
		t.Fatalf("go build: %v\n%s", err, output)
	}
	return path
}

// shortAtOnce is low enough that a timeout of a second is rarely reached by load alone, even with the race detector.
const shortAtOnce = 6

func (c *campaign) runShort() {
	slots := make(chan struct{}, shortAtOnce)
	ended := make(chan outcome, len(shortCampaign))
	for i, r := range shortCampaign {
		slots <- struct{}{}
		go func() {
			ended <- c.run(r.String(), r, rand.New(rand.NewPCG(*seed, uint64(i))))
			<-slots
		}()
	}
	var ran, fired int
	for range shortCampaign {
		o := <-ended
		ran += count(o.ran)
		fired += count(o.fired)
	}
	// Any one fault can come too late on a busy machine.
	if fired < ran*2/3 {
		c.t.Errorf("only %d of %d faults fired", fired, ran)
	}
}

// stallWorkersMongoDB strikes at about the worker's first command. A trial fails if its run does not end.
func (c *campaign) stallWorkersMongoDB(t *testing.T) {
	o := outcome{recipe: recipe{mongoDB, archiving | postgresState | workers, stallOne, storeLink}, at: moment{n: 62}}
	newTrial(t, c, &o, rand.New(rand.NewPCG(*seed, 0))).run()
}

// mostTrialsPerFault ends a campaign whose faults do not fire, or whose -run matches next to nothing.
const mostTrialsPerFault = 500

func (c *campaign) runLong() {
	began := time.Now()
	ended := make(chan outcome)
	var outcomes []outcome
	var number, running, fired int
	mayBegin := func() bool {
		isInTime := *timeLimit == 0 || time.Since(began) < *timeLimit
		return isInTime && running < *atOnce && fired+running < *wanted && number < *wanted*mostTrialsPerFault
	}
	for {
		for mayBegin() {
			number++
			running++
			go func(number int) { ended <- c.runDrawn(number) }(number)
		}
		if running == 0 {
			break
		}
		o := <-ended
		running--
		if o.ran {
			outcomes = append(outcomes, o)
		}
		fired += count(o.fired)
		if o.fired && fired%100 == 0 {
			fmt.Printf("%d faults have fired after %v.\n", fired, time.Since(began).Round(time.Second))
		}
	}
	printResults(outcomes, time.Since(began))
	if fired < *wanted {
		c.t.Errorf("only %d of %d faults fired", fired, *wanted)
	}
}

func (c *campaign) runDrawn(number int) outcome {
	random := rand.New(rand.NewPCG(*seed, uint64(number)))
	r := drawRecipe(random)
	o := c.run(fmt.Sprint(number, "-", r), r, random)
	if o.failed {
		o.repeat = fmt.Sprintf("go test ./internal/testing/faults -run TestCampaign -v -seed %d -trial %d -at %s", *seed, number, o.at)
		fmt.Printf("Trial %d (%s) failed. To repeat it: %s\n", number, r, o.repeat)
	}
	return o
}

// run makes one trial a test of its own, so that its failure stops no other.
func (c *campaign) run(name string, r recipe, random *rand.Rand) outcome {
	o := outcome{recipe: r}
	passed := c.t.Run(name, func(t *testing.T) {
		defer func() { o.ran = !t.Skipped() }()
		o.at = c.lengths.choose(r, random.Float64())
		if *oneMoment != "" {
			o.at = parseMoment(t, *oneMoment)
		}
		newTrial(t, c, &o, random).run()
	})
	o.failed = !passed
	return o
}

func count(is bool) int {
	if is {
		return 1
	}
	return 0
}
