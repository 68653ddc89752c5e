package audit

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/keeptil/keeptil/internal/state"
)

const exportFormat = 1

// Export is the log as a file: enough to verify it with no state.
type Export struct {
	Format     int               `json:"keeptil_audit"`
	PublicKey  string            `json:"public_key"`
	Checkpoint string            `json:"checkpoint"`
	Records    []json.RawMessage `json:"records,omitempty"`
}

// WriteExport writes the log's checkpoint and, if asked, its records, as one JSON value.
func WriteExport(ctx context.Context, tx state.Tx, publicKey string, withRecords bool, to io.Writer) error {
	checkpoint, err := tx.Checkpoint(ctx)
	if err != nil {
		return err
	}
	head, err := json.Marshal(Export{Format: exportFormat, PublicKey: publicKey, Checkpoint: string(checkpoint)})
	if err != nil {
		return err
	}
	// Written by hand around the records, so that they stream, byte for byte as they were hashed.
	w := bufio.NewWriter(to)
	fmt.Fprintf(w, "%s", bytes.TrimSuffix(head, []byte("}")))
	if withRecords {
		fmt.Fprint(w, `,"records":[`)
		separator := "\n"
		err = tx.EachRecord(ctx, func(body []byte) error {
			_, err := fmt.Fprintf(w, "%s%s", separator, body)
			separator = ",\n"
			return err
		})
		if err != nil {
			return err
		}
		fmt.Fprint(w, "\n]")
	}
	fmt.Fprintln(w, "}")
	return w.Flush()
}

// ReadExport reads what WriteExport wrote, or a bare checkpoint.
func ReadExport(from io.Reader) (Export, error) {
	// PowerShell's > saves UTF-16.
	text, err := io.ReadAll(transform.NewReader(from, unicode.BOMOverride(transform.Nop)))
	if err != nil {
		return Export{}, err
	}
	if bytes.HasPrefix(text, []byte(keyName)) {
		return Export{Format: exportFormat, Checkpoint: string(text)}, nil
	}
	var export Export
	if err := json.Unmarshal(text, &export); err != nil {
		return export, tampered("the file is not an audit export (%v)", err)
	}
	if export.Format != exportFormat {
		return export, tampered("the file is not an audit export of format %d", exportFormat)
	}
	return export, nil
}

// Verify checks the exported records, and that they extend each earlier checkpoint.
// The key must come from elsewhere: whoever can change the file can change the key in it.
func (e Export) Verify(publicKey string, earlier [][]byte) (Verified, error) {
	r, err := newReplay(publicKey, []byte(e.Checkpoint), earlier)
	if err != nil {
		return Verified{}, err
	}
	if e.Checkpoint == "" {
		return Verified{}, tampered("the export has no signed checkpoint")
	}
	if e.Records == nil {
		return Verified{}, tampered("the export has a checkpoint and no records; give such a file as --checkpoint")
	}
	for _, record := range e.Records {
		var body bytes.Buffer
		if err := json.Compact(&body, record); err != nil {
			return Verified{}, err
		}
		if _, err := r.add(body.Bytes()); err != nil {
			return Verified{}, err
		}
	}
	return r.finish()
}
