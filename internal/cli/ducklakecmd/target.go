package ducklakecmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/store/ducklake"
	"github.com/keeptil/keeptil/internal/store/ducklake/verb"
)

// unnamed stands for the name of a lake that is not in the policy.
const unnamed = "(ducklake)"

// target is the lake that a verb works on.
type target struct {
	verb.Lake
	policy *policy.Policy
	// name is the policy's for the lake, if it has one.
	name string
}

// findTarget starts from the policy's settings for the lake, if it has any, and lets the flags override them.
func (v *commands) findTarget() (t target, err error) {
	t.policy, err = v.PolicyOrDefault()
	if err != nil {
		return t, err
	}
	dir, err := os.Getwd()
	if err != nil {
		return t, err
	}
	given := ducklake.Config{MetadataSchema: v.MetadataSchema, Job: ducklake.Job{MinAge: retention.Span(ducklake.DefaultMinAge)}}
	address := cmp.Or(v.catalog, os.Getenv(catalogVariable))
	if address != "" {
		if err := given.Catalog.UnmarshalText([]byte(address)); err != nil {
			return t, retention.Usagef("the catalog: %w", err)
		}
		given.Catalog = given.Catalog.From(dir)
	}
	var names []string
	t.name, t.Config = unnamed, given
	for _, store := range t.policy.Stores {
		config, isLake := store.Config.(*ducklake.Config)
		if isLake && (address == "" || len(store.Unset) == 0 && config.Location() == given.Location()) {
			names = append(names, store.Name)
			t.name, t.Config = store.Name, *config
		}
	}
	switch {
	case address != "":
		t.Config.Catalog = given.Catalog
	case len(names) == 0:
		return t, retention.Usagef("name the lake with --catalog or %s", catalogVariable)
	case len(names) > 1:
		return t, retention.Usagef("the policy has several lakes (%s); name one's catalog with --catalog", strings.Join(names, ", "))
	default:
		if _, err := t.policy.Select(names...); err != nil {
			return t, err
		}
	}
	if err := v.Apply(&t.Config, dir); err != nil {
		return t, retention.UsageError{Err: err}
	}
	secrets := append(t.Config.Catalog.Secrets(), t.Config.Storage.S3Endpoint.Secrets()...)
	t.policy.Secrets = append(t.policy.Secrets, secrets...)
	v.Secrets = append(v.Secrets, secrets...)
	t.DryRun = v.dryRun
	t.Run = func(ctx context.Context, config *ducklake.Config, step verb.Step) ([]retention.Item, error) {
		return v.run(ctx, t.policy, policy.Store{Name: t.name, Kind: ducklake.Kind.Name, Config: config}, step)
	}
	return t, nil
}

// onTarget is the RunE of a verb.
func (v *commands) onTarget(work func(context.Context, target) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, _ []string) error {
		t, err := v.findTarget()
		if err != nil {
			return err
		}
		return t.named(work(cmd.Context(), t))
	}
}

// named says which lake an error came from, unless it is the state's or the command line's.
func (t target) named(err error) error {
	_, ofState := errors.AsType[state.Error](err)
	_, ofUsage := errors.AsType[retention.UsageError](err)
	switch {
	case err == nil || ofState || ofUsage:
		return err
	case t.name == unnamed:
		return fmt.Errorf("lake %s: %w", t.Config.Location(), err)
	}
	return session.StoreError{Store: t.name, Err: err}
}

// reading is the RunE of a verb that only reads the lake.
func (v *commands) reading(work func(context.Context, *ducklake.Lake) error) func(*cobra.Command, []string) error {
	return v.onTarget(func(ctx context.Context, t target) error {
		return t.Read(ctx, func(lake *ducklake.Lake) error { return work(ctx, lake) })
	})
}

// again spells another verb on the same lake, without a password.
func (v *commands) again(t target, args ...string) string {
	args = append([]string{"ducklake"}, args...)
	catalog := v.catalog
	if catalog != "" && t.Config.Catalog.File == "" {
		catalog = t.Config.Catalog.WithoutSecrets()
	}
	endpoint := v.S3Endpoint
	if endpoint != "" {
		endpoint = t.Config.Storage.S3Endpoint.String()
	}
	for _, flag := range [][2]string{{"--catalog", catalog}, {"--data-path", v.DataPath}, {"--metadata-schema", v.MetadataSchema}, {"--s3-endpoint", endpoint}} {
		if flag[1] != "" {
			args = append(args, flag[:]...)
		}
	}
	return v.Again(args...)
}
