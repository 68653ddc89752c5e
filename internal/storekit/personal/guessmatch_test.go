package personal_test

import (
	"testing"

	"github.com/keeptil/keeptil/internal/storekit/personal"
)

func TestGuessMatch(t *testing.T) {
	for name, want := range map[string]string{
		"user:7":                  "user:{user}",
		"app:users:u7:cart":       "app:users:{user}:*",
		"thread_context_t7":       "thread_context_{thread}",
		"user:ann@example.com":    "user:{email}",
		"shop.customers.*.orders": "shop.customers.{customer}.*",
		"user:settings":           "",
		"superuser:7":             "",
		"run_7":                   "",
	} {
		got := personal.GuessMatch(name)
		if got != want {
			t.Errorf("%q gives %q, want %q", name, got, want)
		}
	}
}
