package state

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"

	"github.com/keeptil/keeptil/internal/retention"
)

// KeyFile is the signing key's name, beside a SQLite state.
const KeyFile = "audit.key"

func (s sqlite) beside(name string) string { return filepath.Join(filepath.Dir(string(s)), name) }

func (s sqlite) key(context.Context, Tx) ([]byte, error) { return os.ReadFile(s.beside(KeyFile)) }

func (s sqlite) saveKey(_ context.Context, _ Tx, key []byte) error {
	return renameio.WriteFile(s.beside(KeyFile), key, 0o600)
}

func (s sqlite) stagedKeyPath() string { return string(s) + ".next-key" }

func (s sqlite) stageKey(_ context.Context, _ Tx, key []byte) error {
	other, err := s.neighbour()
	if err != nil {
		return err
	}
	if other != "" {
		return retention.Usagef("the state %s in the same folder has the same key, and would lose it; move it to a folder of its own, with a copy of %s", other, KeyFile)
	}
	if err := renameio.WriteFile(s.stagedKeyPath(), key, 0o600); err != nil {
		return err
	}
	// The file's name must be as durable as the commit that follows.
	dir, err := os.Open(filepath.Dir(string(s)))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// neighbour names another state in the folder, if there is one. Each has a lock file under its own name.
func (s sqlite) neighbour() (string, error) {
	entries, err := os.ReadDir(filepath.Dir(string(s)))
	for _, entry := range entries {
		name, isLock := strings.CutSuffix(entry.Name(), ".lock")
		if isLock && name != filepath.Base(string(s)) && isSQLiteState(s.beside(name)) {
			return name, nil
		}
	}
	return "", err
}

// isSQLiteState looks for the application id in the file's header.
func isSQLiteState(path string) bool {
	const applicationIDOffset = 68
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	var id [4]byte
	_, err = file.ReadAt(id[:], applicationIDOffset)
	return err == nil && binary.BigEndian.Uint32(id[:]) == applicationID
}

func (s sqlite) stagedKey() ([]byte, error) { return os.ReadFile(s.stagedKeyPath()) }

func (s sqlite) settleKey(adopt bool) error {
	if adopt {
		return os.Rename(s.stagedKeyPath(), s.beside(KeyFile))
	}
	return os.Remove(s.stagedKeyPath())
}

func (s sqlite) planPath(id string) string { return filepath.Join(s.beside("plans"), id+".plan") }

func (s sqlite) savePlan(_ context.Context, _ Tx, id string, plan io.Reader) (string, error) {
	if err := os.MkdirAll(s.beside("plans"), 0o700); err != nil {
		return "", err
	}
	return s.planPath(id), WritePrivate(s.planPath(id), plan)
}

// WritePrivate writes a file, whole or not at all, that only its owner can read.
func WritePrivate(path string, content io.Reader) error {
	file, err := renameio.NewPendingFile(path, renameio.WithPermissions(0o600))
	if err != nil {
		return err
	}
	defer file.Cleanup()
	if _, err := io.Copy(file, content); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}

func (s sqlite) readPlan(_ context.Context, _ Tx, id string, to io.Writer) error {
	file, err := os.Open(s.planPath(id))
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.Copy(to, file)
	return err
}

func (s sqlite) plans(context.Context, Tx) (ids []string, err error) {
	entries, err := os.ReadDir(s.beside("plans"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if id, isPlan := strings.CutSuffix(entry.Name(), ".plan"); isPlan && planID.MatchString(id) {
			ids = append(ids, id)
		}
	}
	return ids, err
}

func (s sqlite) dropPlan(_ context.Context, _ Tx, id string) error { return os.Remove(s.planPath(id)) }
