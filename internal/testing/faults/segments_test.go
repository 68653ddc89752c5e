package faults

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/klauspost/compress/zstd"

	"github.com/keeptil/keeptil/internal/retention"
)

// This file reads an archive as the manual describes it, without keeptil's code.

// eachFile passes over what is not there, or not any more.
func eachFile(dir string, visit func(path string) error) error {
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			err = visit(path)
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
}

// unpack gives as much as can be read of a zstd file, which a killed run may have cut short.
func unpack(content []byte) []byte {
	reader, err := zstd.NewReader(bytes.NewReader(content), zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true))
	if err != nil {
		return nil
	}
	defer reader.Close()
	text, _ := io.ReadAll(reader)
	return text
}

func (w *scenario) archiveIn(trialDir string) string {
	return filepath.Join(trialDir, archiveFolder, w.name)
}

// segments has the records of each file under a folder, whether or not the file has a manifest.
func segments(dir string) (map[string][]retention.Record, error) {
	byFile := map[string][]retention.Record{}
	err := eachFile(dir, func(path string) error {
		content, err := os.ReadFile(path)
		for line := range bytes.Lines(unpack(content)) {
			var record retention.Record
			if json.Unmarshal(line, &record) == nil {
				byFile[path] = append(byFile[path], record)
			}
		}
		return err
	})
	return byFile, err
}

// inSegments names the things whose bytes are in the store's archive.
func (w *scenario) inSegments(trialDir string) (names []string) {
	byFile, err := segments(w.archiveIn(trialDir))
	must(w.t, err)
	for _, records := range byFile {
		for _, record := range records {
			names = append(names, w.archived(record))
		}
	}
	return names
}
