package spill

import (
	"bytes"
	"context"
	"encoding/gob"
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// PieceRecords is how many records one file of a published set has. Only tests change it.
var PieceRecords = 100_000

// Piece is a file in the workers' scratch space. It has the records from its First key up to the next piece's.
type Piece struct {
	First []byte `json:"first"`
	Ref   string `json:"ref"`
}

// Publish writes the set to the scratch space, so that another worker can load just the part that it needs.
func (s *Set) Publish(ctx context.Context, scratch retention.Scratch) (pieces []Piece, err error) {
	files := storekit.Chunker[Record]{MaxItems: PieceRecords, Emit: func(records []Record) error {
		var file bytes.Buffer
		if err := gob.NewEncoder(&file).Encode(records); err != nil {
			return err
		}
		ref, err := scratch.Put(ctx, file.Bytes())
		pieces = append(pieces, Piece{First: records[0].Key, Ref: ref})
		return err
	}}
	err = storekit.Each(s.All(), func(record Record) error {
		return files.Add(Record{Key: bytes.Clone(record.Key), Value: record.Value}, 0)
	})
	err = files.Finish(err)
	return pieces, err
}

// Loader fills a set from one that another worker has published.
type Loader struct {
	into    *Set
	scratch retention.Scratch
	pieces  []Piece
	loaded  map[int]bool
}

// LoaderOf reads nothing yet.
func (s *Set) LoaderOf(scratch retention.Scratch, pieces []Piece) *Loader {
	return &Loader{into: s, scratch: scratch, pieces: pieces, loaded: map[int]bool{}}
}

// Load takes in the piece that would have a key. Only then does the set tell whether the published one has it.
func (l *Loader) Load(ctx context.Context, key []byte) error {
	i, found := slices.BinarySearchFunc(l.pieces, key, func(p Piece, key []byte) int { return bytes.Compare(p.First, key) })
	if !found {
		i--
	}
	if i < 0 || l.loaded[i] {
		return nil
	}
	file, err := l.scratch.Get(ctx, l.pieces[i].Ref)
	var records []Record
	if err == nil {
		err = gob.NewDecoder(bytes.NewReader(file)).Decode(&records)
	}
	for j := 0; err == nil && j < len(records); j++ {
		err = l.into.Add(records[j].Key, records[j].Value)
	}
	l.loaded[i] = err == nil
	return err
}
