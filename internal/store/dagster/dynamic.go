package dagster

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"

	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// dynamicOutputs returns those of some STEP_OUTPUT rows that have a mapping key. Dagster learns from them what
// a step fanned out to. Without them, a re-execution of even a successful run takes that to be nothing, and succeeds.
func (l eventLog) dynamicOutputs(ctx context.Context, outputs sqlrows.IDs) (map[int64]bool, error) {
	dynamic := map[int64]bool{}
	err := l.Each(ctx, func(rows *sql.Rows) error {
		var id int64
		var text sql.RawBytes
		err := rows.Scan(&id, &text)
		dynamic[id] = !isPlainOutput(text)
		return err
	}, "SELECT id, event FROM event_logs WHERE "+l.Among(outputs)+" AND "+hasText(l.Dialect, "event", "mapping_key"))
	if err != nil {
		return nil, fmt.Errorf("read the dynamic outputs: %w", err)
	}
	return dynamic, nil
}

// isPlainOutput reports whether an entry's mapping key is surely not its output's. A step that was mapped has one too.
func isPlainOutput(text []byte) bool {
	var entry struct {
		Event struct {
			Data struct {
				Handle *struct {
					MappingKey *string `json:"mapping_key"`
				} `json:"step_output_handle"`
			} `json:"event_specific_data"`
		} `json:"dagster_event"`
	}
	err := json.Unmarshal(text, &entry)
	handle := entry.Event.Data.Handle
	return err == nil && handle != nil && handle.MappingKey == nil
}
