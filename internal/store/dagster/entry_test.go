package dagster

import (
	"encoding/json"
	"testing"
	"time"
)

func TestLevelOfAnEntry(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]int{
		`{"level": 10, "user_message": "a\u0000b"}`: 10,
		`{"level":20}`:                                   20,
		"{\n  \"level\" : 30\n}":                         30,
		`{"level": 100, "x": 1}`:                         100,
		`{"a": NaN, "level": 10, "user_message": "cut o`: 10,
		`{"a": {"level": 10}, "level": 40}`:              40,
		`{"a": ["level", {"level": 10}], "level": 40}`:   40,
		`{"a": "\"level\": 10, \\", "level": 40}`:        40,
		`{"a": "level", "b": 10}`:                        unreadableLevel,
		`{"a": {"level": 10}}`:                           unreadableLevel,
		`{"level": 10, "level": 40}`:                     unreadableLevel,
		`{"level": 10`:                                   unreadableLevel,
		`{"level": 10.5}`:                                unreadableLevel,
		`{"level": -10}`:                                 unreadableLevel,
		`{"level": "DEBUG"}`:                             unreadableLevel,
		`{"level": null}`:                                unreadableLevel,
		`{"a": "\`:                                       unreadableLevel,
		``:                                               unreadableLevel,
		`{"dagster_event": {"event_type": "X"}, "level": 10}`: frameworkLevel,
	} {
		got := readEntry([]byte(text)).level
		if got != want {
			t.Errorf("%s: got %d, want %d", text, got, want)
		}
	}
}

// Whatever the messages say, an entry that is cut off anywhere gives its own level or none.
func FuzzLevelIsNeverWrong(f *testing.F) {
	f.Add(`"level": 10, `, uint16(40), uint(99))
	f.Add(`\`, uint16(100), uint(60))
	f.Add(`"}, "level": 10}`, uint16(50), uint(999))
	f.Fuzz(func(t *testing.T, message string, level uint16, cut uint) {
		text, err := json.Marshal(map[string]any{"a": map[string]int{message: 10}, "b": message, "level": level, "m": message})
		if err != nil {
			t.Fatal(err)
		}
		cut = min(cut, uint(len(text)))
		got := readEntry(text[:cut]).level
		if got != int(level) && (got != unreadableLevel || cut == uint(len(text))) {
			t.Errorf("%s: got %d", text[:cut], got)
		}
		readEntry([]byte(message)) // must not panic
	})
}

func TestTrueTime(t *testing.T) {
	t.Parallel()
	e := readEntry([]byte(`{"dagster_event": {"timestamp": 5}, "timestamp": 1610466002.695335, "user_message": ""}`))
	if !e.epoch.Equal(time.UnixMicro(1610466002695335)) {
		t.Fatalf("the epoch is %v", e.epoch)
	}
	for offset, isZone := range map[time.Duration]bool{
		-5 * time.Hour: true, 345 * time.Minute: true, 14*time.Hour + 304665*time.Microsecond: true,
		time.Second / 2: false, 5*time.Hour + time.Minute: false, 24 * time.Hour: false, -400 * 24 * time.Hour: false,
	} {
		stamp := e.epoch.Add(offset)
		got := e.trueTime(stamp)
		if isZone && !got.Equal(e.epoch) || !isZone && !got.Equal(stamp) {
			t.Errorf("a column that is %s off gives %v", offset, got)
		}
	}
}
