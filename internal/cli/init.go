package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/bucket"
)

type initJSON struct {
	File      string   `json:"file"`
	Stores    []string `json:"stores"`
	Variables []string `json:"variables"`
}

func (a *app) initCommand() *cobra.Command {
	return &cobra.Command{
		Use: "init URL...", Short: "Look at stores, and write a first policy for them", Args: cobra.MinimumNArgs(1),
		Long: "Each URL is a server (redis://, nats://, mongodb://, postgres://, mysql://, or http:// for lakeFS), a DuckLake catalog file,\n" +
			"a Dagster home, a bucket (s3://, gs://, azblob://) or a folder.\n" +
			"A SQL database may also be written as for DuckDB's ATTACH, psql, SQLAlchemy or JDBC, and a server on its usual port as HOST:PORT.\n" +
			"Nothing in the stores is changed. Passwords are written as ${VARIABLES}, and no file is overwritten.",
		Example: "  keeptil init redis://localhost:6379 nats://localhost:4222 lake.ducklake\n  keeptil init -f prod.yaml \"$DAGSTER_POSTGRES_URL\"",
		RunE:    func(cmd *cobra.Command, addresses []string) error { return a.initPolicy(cmd.Context(), addresses) },
	}
}

func (a *app) initPolicy(ctx context.Context, addresses []string) error {
	taken := retention.Usagef("%s exists, and init overwrites nothing; name another file with -f", a.File)
	if _, err := os.Lstat(a.File); err == nil {
		return taken
	}
	dir, err := filepath.Abs(filepath.Dir(a.File))
	if err != nil {
		return err
	}
	at := config.Environment{Source: config.Source{File: a.File, Dir: dir, LookupEnv: os.LookupEnv}, Clock: a.Clock}
	var first policy.First
	for i, address := range addresses {
		if !slices.Contains(addresses[:i], address) {
			if err := a.discover(ctx, address, at, &first); err != nil {
				return fmt.Errorf("address %d: %w", i+1, err)
			}
		}
	}
	text := []byte(first.String())
	if _, err := policy.Parse(at.Source, text, kinds); err != nil {
		return fmt.Errorf("the drafted policy is not valid, which is a fault in keeptil: %s", err.Error())
	}
	file, err := os.OpenFile(a.File, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if errors.Is(err, fs.ErrExist) {
		return taken
	} else if err != nil {
		return err
	}
	_, err = file.Write(text)
	err = errors.Join(err, file.Close())
	if err != nil {
		return err
	}
	if a.JSON {
		return a.Emit(initJSON{a.File, first.Stores, append([]string{}, first.Variables...)})
	}
	a.Say("Wrote %s, with %s. Guessed rules are commented out with %q: take in those that you want.", a.File, strings.Join(first.Stores, ", "), strings.TrimSpace(config.Guess))
	if len(first.Variables) > 0 {
		a.Say("Set these in the environment: %s.", strings.Join(first.Variables, ", "))
	}
	a.Say("Then see what it would do: %s", a.Again("plan"))
	return nil
}

// discover asks every kind, since one database can hold both a lake and Dagster's tables.
func (a *app) discover(ctx context.Context, address string, at config.Environment, first *policy.First) (err error) {
	address, err = respell(strings.TrimSpace(address))
	if err != nil {
		return retention.UsageError{Err: err}
	}
	shown := address
	if strings.Contains(address, "://") {
		urls, err := urlsIn(address)
		if err != nil {
			return retention.UsageError{Err: err}
		}
		shown = urls[0].String()
		for _, url := range urls {
			a.Secrets = append(a.Secrets, url.Secrets()...)
		}
	} else {
		address, err = absolute(address)
		if err != nil {
			return err
		}
	}
	found := false
	// Any folder can be a bucket store, so that kind gets only an address that no other knows.
	isBucket := func(kind config.Kind) bool { return kind.Name == bucket.Kind.Name }
	for _, kind := range append(slices.DeleteFunc(slices.Clone(kinds), isBucket), bucket.Kind) {
		if kind.Discover == nil || found && isBucket(kind) {
			continue
		}
		drafts, err := kind.Discover(ctx, address, at)
		if err != nil {
			return fmt.Errorf("%s: %w", shown, err)
		}
		for _, draft := range drafts {
			found = true
			first.Add(kind.Name, draft)
		}
	}
	if !found {
		return retention.Usagef("%s is no store that keeptil knows; see `keeptil init --help`", shown)
	}
	return nil
}
