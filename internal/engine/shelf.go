package engine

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
	"time"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
)

const (
	// shelfFolder is ours alone, inside engine.plans.
	shelfFolder = "keeptil-jobs/"
	// shelfLife is how long the files of a run that was killed are left there.
	shelfLife = 7 * retention.Day
)

// shelf is one job's files. None is ever replaced, so two tries at a task cannot mix their work. It implements retention.Shelf.
type shelf struct {
	bucket blob.Bucket
	folder blob.Place
	job    string
}

func (e *Engine) openShelf(ctx context.Context, job string) (*shelf, error) {
	folder := e.Policy.Engine.PlansAt
	bucket, err := blob.Open(ctx, folder, e.Policy.Engine.Options)
	if err != nil {
		return nil, fmt.Errorf("engine.plans: %w", err)
	}
	return &shelf{bucket: bucket, folder: folder.At(folder.Key + shelfFolder), job: job}, nil
}

func (s *shelf) key(name string) string { return s.folder.Key + s.job + "." + name }

func (s *shelf) create(ctx context.Context, name string, content io.Reader) error {
	if err := s.bucket.Create(ctx, s.key(name), content); err != nil && !errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("write to engine.plans: %w", err)
	}
	return nil
}

func (s *shelf) copy(ctx context.Context, name string, to io.Writer) error {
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
func (s *shelf) putSpool(ctx context.Context, from *spool) (string, error) {
	ref := hex.EncodeToString(from.sum.Sum(nil))
	return ref, s.create(ctx, ref, from.content())
}

func (s *shelf) Put(ctx context.Context, content []byte) (string, error) {
	ref := fmt.Sprintf("%x", sha256.Sum256(content))
	return ref, s.create(ctx, ref, bytes.NewReader(content))
}

// fetch may have written some of a file that it then finds to be damaged.
func (s *shelf) fetch(ctx context.Context, ref string, to io.Writer) error {
	sum := sha256.New()
	err := s.copy(ctx, ref, io.MultiWriter(to, sum))
	if err == nil && hex.EncodeToString(sum.Sum(nil)) != ref {
		err = fmt.Errorf("%s was cut short or changed after it was written", s.folder.At(s.key(ref)))
	}
	return err
}

func (s *shelf) Get(ctx context.Context, ref string) ([]byte, error) {
	var content bytes.Buffer
	if err := s.fetch(ctx, ref, &content); err != nil {
		return nil, err
	}
	return content.Bytes(), nil
}

const orderName = "order"

func pathName(path []int) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(path), "[]"), " ", ".")
}

func resultName(path []int) string { return pathName(path) + ".result" }

func putJSON[T order | result](ctx context.Context, s *shelf, name string, value *T) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return s.create(ctx, name, bytes.NewReader(text))
}

// getJSON returns nil for a file that is not there.
func getJSON[T order | result](ctx context.Context, s *shelf, name string) (*T, error) {
	var text bytes.Buffer
	if err := s.copy(ctx, name, &text); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	value := new(T)
	return value, json.Unmarshal(text.Bytes(), value)
}

// clear deletes the job's files, which name items, and those that killed runs left. Age is by the storage's own clock.
func (s *shelf) clear(ctx context.Context) error {
	var files []blob.Object
	var now time.Time
	for file, err := range s.bucket.List(ctx, s.folder.Key) {
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil {
			return err
		}
		if files = append(files, file); file.Key == s.key(orderName) {
			now = file.Modified
		}
	}
	var keys []string
	for _, file := range files {
		if strings.HasPrefix(file.Key, s.key("")) || !now.IsZero() && now.Sub(file.Modified) > shelfLife {
			keys = append(keys, file.Key)
		}
	}
	return s.bucket.Delete(ctx, keys)
}
