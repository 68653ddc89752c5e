package jobs

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
	"github.com/keeptil/keeptil/internal/storekit/sweep"
)

// scratchLife is how long the files of a run that was killed are left, unless an erasure ends before then.
const scratchLife = 7 * retention.Day

// scratch is one job's files. None is ever replaced, so two tries at a task cannot mix their work. It implements retention.Scratch.
type scratch struct {
	bucket  blob.Bucket
	folder  blob.Place
	options blob.Options
	job     string
}

func openScratch(ctx context.Context, settings policy.Engine, job string) (*scratch, error) {
	folder := session.ScratchFolder(settings)
	bucket, err := blob.Open(ctx, folder, settings.Options)
	if err != nil {
		return nil, fmt.Errorf("engine.plans: %w", err)
	}
	return &scratch{bucket: bucket, folder: folder, options: settings.Options, job: job}, nil
}

func (s *scratch) key(name string) string { return s.folder.Key + s.job + "." + name }

func (s *scratch) create(ctx context.Context, name string, content io.Reader) error {
	if err := s.bucket.Create(ctx, s.key(name), content); err != nil && !errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("write to engine.plans: %w", err)
	}
	return nil
}

func (s *scratch) copy(ctx context.Context, name string, to io.Writer) error {
	reader, err := s.bucket.Read(ctx, s.key(name))
	if err == nil {
		defer reader.Close()
		_, err = io.Copy(to, reader)
	}
	if err != nil {
		return fmt.Errorf("read from engine.plans: %w", err)
	}
	return nil
}

// putSpool names a file by its SHA-256.
func (s *scratch) putSpool(ctx context.Context, from *engine.Spool) (string, error) {
	ref := from.Digest()
	return ref, s.create(ctx, ref, from.Content())
}

func (s *scratch) Put(ctx context.Context, content []byte) (string, error) {
	ref := fmt.Sprintf("%x", sha256.Sum256(content))
	return ref, s.create(ctx, ref, bytes.NewReader(content))
}

// fetch may have written some of a file that it then finds to be damaged.
func (s *scratch) fetch(ctx context.Context, ref string, to io.Writer) error {
	sum := sha256.New()
	err := s.copy(ctx, ref, io.MultiWriter(to, sum))
	if err == nil && hex.EncodeToString(sum.Sum(nil)) != ref {
		err = fmt.Errorf("%s was cut short or changed after it was written", s.folder.At(s.key(ref)))
	}
	return err
}

func (s *scratch) Get(ctx context.Context, ref string) ([]byte, error) {
	var content bytes.Buffer
	if err := s.fetch(ctx, ref, &content); err != nil {
		return nil, err
	}
	return content.Bytes(), nil
}

const specName = "spec"

func pathName(path []int) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(path), "[]"), " ", ".")
}

func resultName(path []int) string { return pathName(path) + ".result" }

func putJSON[T spec | result](ctx context.Context, s *scratch, name string, value *T) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return s.create(ctx, name, bytes.NewReader(text))
}

// getJSON returns nil for a file that is not there.
func getJSON[T spec | result](ctx context.Context, s *scratch, name string) (*T, error) {
	var text bytes.Buffer
	if err := s.copy(ctx, name, &text); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	value := new(T)
	if json.Unmarshal(text.Bytes(), value) != nil { // the cause may quote the file, and the queue keeps a task's error
		return nil, fmt.Errorf("%s is damaged", s.folder.At(s.key(name)))
	}
	return value, nil
}

// clear deletes the job's files, which name items, and those that killed runs left. Age is by the storage's own clock.
// The spec goes before the listing, so that a task which writes after that sees that the job has ended.
func (s *scratch) clear(ctx context.Context) error {
	storage := sweep.OnBucket(s.folder, s.bucket, s.options)
	spec, err := s.bucket.Stat(ctx, s.key(specName))
	if err == nil {
		err = storage.Discard(ctx, s.folder.At(s.key(specName)))
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	var files []blob.Place
	_, err = storage.List(ctx, s.folder, sweep.SizesAndTimes, func(file blob.Object) error {
		if strings.HasPrefix(file.Key, s.key("")) || !spec.Modified.IsZero() && spec.Modified.Sub(file.Modified) > scratchLife {
			files = append(files, s.folder.At(file.Key))
		}
		return nil
	})
	if err != nil {
		return err
	}
	return storage.Discard(ctx, files...)
}

// clearIfEnded is for a task that may have written files after its run, or an erasure, had cleared the job's away.
func (s *scratch) clearIfEnded(ctx context.Context) {
	if _, err := s.bucket.Stat(ctx, s.key(specName)); errors.Is(err, fs.ErrNotExist) {
		_ = s.clear(ctx) // nobody is left to tell, and the files then go as those of a killed run do
	}
}
