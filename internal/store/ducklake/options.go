package ducklake

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb/duckcli"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/storekit"
)

// settable has the options that bear on maintenance. Each gives a value as DuckLake stores it.
var settable = map[string]func(string) (string, error){
	"expire_older_than": intervalOption,
	"delete_older_than": intervalOption,
	"auto_compact": func(value string) (string, error) {
		err := retention.OneOf(&value, []byte(value), "true", "false")
		return value, err
	},
	"rewrite_delete_threshold": func(value string) (string, error) {
		share, err := ParseShare(value)
		return strconv.FormatFloat(share, 'f', 6, 64), err
	},
	"target_file_size": func(value string) (string, error) {
		var size retention.ByteSize
		err := size.UnmarshalText([]byte(value))
		return fmt.Sprint(size), err
	},
	"data_inlining_row_limit": func(value string) (string, error) {
		rows, err := strconv.ParseUint(strings.TrimSpace(value), 10, 63)
		if err != nil {
			return "", fmt.Errorf("%q is not a number of rows", value)
		}
		return fmt.Sprint(rows), nil
	},
}

func intervalOption(value string) (_ string, err error) {
	value = strings.TrimSpace(value)
	if value != "" {
		_, err = duckcli.ParseInterval(value)
	}
	return value, err
}

// ParseShare reads a number from 0 to 1.
func ParseShare(text string) (float64, error) {
	share, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
	inRange := share >= 0 && share <= 1
	if err != nil || !inRange {
		return 0, fmt.Errorf("%q is not a number from 0 to 1", text)
	}
	return share, nil
}

// Setting is an option to store in a lake: for the whole lake, a schema or a table.
type Setting struct{ Key, Value, Schema, Table string }

// Check puts the key and the value as DuckLake stores them.
func (s *Setting) Check() (err error) {
	s.Key = strings.ToLower(strings.TrimSpace(s.Key))
	normalize, known := settable[s.Key]
	names := slices.Sorted(maps.Keys(settable))
	switch {
	case !known:
		err = fmt.Errorf("keeptil does not set option %q%s It sets %s", s.Key, retention.Suggest(s.Key, names), strings.Join(names, ", "))
	case strings.HasSuffix(s.Key, "_older_than") && s.Schema+s.Table != "":
		err = errors.New(s.Key + " only works for the whole lake, since a snapshot spans all tables; DuckLake would ignore it on a schema or table")
	default:
		s.Value, err = normalize(s.Value)
	}
	if err != nil {
		return retention.UsageError{Err: err}
	}
	return nil
}

// optionStage sets one option. As a stage, it gets the lease and the audit log.
type optionStage struct{ *Lake }

func (s optionStage) Info() retention.StageInfo {
	return s.info(StageOptions, retention.Configure, func() string { return fmt.Sprintf("set %s to %q", s.job.SetOption.Key, s.job.SetOption.Value) })
}

func (s optionStage) Scan(ctx context.Context, run retention.Run, emit retention.Emit) error {
	return s.scan(StageOptions, 1, emit, func(out *storekit.Batcher) error {
		setting := s.job.SetOption
		scope, err := s.scopeOf(ctx, setting.Schema, setting.Table)
		if err != nil {
			return err
		}
		if age, err := duckcli.ParseInterval(setting.Value); err == nil && strings.HasSuffix(setting.Key, "_older_than") {
			if age.Before(run.Now).After(s.job.MinAge.Before(run.Now)) {
				run.Warnf("min_age", "DuckDB will read %q as %s, which is under the minimum age of %s and can break a running transaction. Set a longer age.", setting.Value, age, s.job.MinAge)
			}
		}
		option := catalog.Option{Key: setting.Key, Value: setting.Value, Scope: scope}
		out.Batch.Covered, out.Batch.Facts = 1, map[string]string{setting.Key: setting.Value}
		item := retention.Item{ID: retention.ID("option/" + setting.Key), Bytes: new(int64(0)), Data: storekit.Encode(option)}
		return out.Add(decideOption(run, item, option))
	})
}

// decideOption stops an age by which DuckDB's own CHECKPOINT, which knows neither holds nor obligations, would take what they keep.
func decideOption(run retention.Run, item retention.Item, option catalog.Option) retention.Item {
	age, notAge := duckcli.ParseInterval(option.Value)
	if notAge != nil || !strings.HasSuffix(option.Key, "_older_than") {
		return item
	}
	if run.Holds.Len() > 0 {
		return item.Hold(run.Holds.All()[0].Name)
	}
	for _, m := range historyMinimums(run) {
		// DuckDB does not spare the last snapshot before a delete, so no age is safe for a minimum that counts from there.
		isTooShort := m.From == retention.FromDeleted || age.Before(run.Now).After(m.Length.Before(run.Now))
		if isTooShort && option.Key == "expire_older_than" {
			return item.Block(m.Reason())
		}
	}
	return item
}

func (s optionStage) Look(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	var want catalog.Option
	options, err := catalog.Get(ctx, s.catalog, catalog.Tx.Options)
	err = errors.Join(err, json.Unmarshal(batch.Items[0].Data, &want))
	return batch.Keep(func(retention.Item) bool { return !slices.Contains(options, want) }), err
}

func (s optionStage) Open(ctx context.Context, run retention.Run) (retention.Applier, error) {
	return retention.Applier{
		Check: func(_ context.Context, batch retention.Batch) (retention.Batch, error) {
			var option catalog.Option
			err := json.Unmarshal(batch.Items[0].Data, &option)
			return batch.With([]retention.Item{decideOption(run, batch.Items[0], option)}), err
		},
		Act: func(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
			var option catalog.Option
			if err := json.Unmarshal(batch.Items[0].Data, &option); err != nil {
				return batch, err
			}
			return batch, s.catalog.Write(ctx, func(tx catalog.Tx) error { return tx.SetOption(ctx, option) })
		},
	}, s.remember(ctx, run)
}
