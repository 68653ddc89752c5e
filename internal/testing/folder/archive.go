package folder

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"

	"github.com/keeptil/keeptil/internal/retention"
)

type archived struct {
	Content retention.Bytes `json:"content"`
}

func (a *applier) Export(_ context.Context, batch retention.Batch, to retention.Segment) (retention.Batch, error) {
	for _, item := range batch.Items {
		content, err := os.ReadFile(a.file(item.ID))
		if err != nil {
			return batch, err
		}
		data, err := json.Marshal(archived{content})
		if err == nil {
			err = to.Add(retention.Record{Item: item.ID, ID: item.ID, Name: item.ID, Time: item.Time, Data: data})
		}
		if err != nil {
			return batch, err
		}
	}
	return batch, nil
}

func (s store) Restore(ctx context.Context, _ retention.Run, records []retention.Record, request retention.Restoration) (restored retention.Restored, err error) {
	for _, record := range records {
		var data archived
		if err := json.Unmarshal(record.Data, &data); err != nil {
			return restored, err
		}
		if _, err := os.Stat(stage(s).file(record.ID)); !errors.Is(err, fs.ErrNotExist) {
			restored.Present++
			continue
		}
		if err := request.Remember(ctx, []retention.Record{record}); err != nil {
			return restored, err
		}
		if err := os.WriteFile(stage(s).file(record.ID), data.Content, 0o600); err != nil {
			return restored, err
		}
		restored.Written++
	}
	return restored, nil
}
