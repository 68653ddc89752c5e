package blob

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/keeptil/keeptil/internal/retention"
)

// EmptySearch finds local folders that have no file at any depth. A link counts as a file. The keys of folders end in /.
type EmptySearch struct {
	// Enters chooses folders by their names. One that it leaves out counts as a file.
	Enters func(name string) bool
	// Leaving counts, by folder, the files that are to be taken as gone.
	Leaving map[string]int
}

// Tree is a folder with all that is in it.
type Tree struct {
	Folder  string
	IsEmpty bool
	// Changed is the last time at which it, or a folder in it, gained or lost an entry.
	Changed time.Time
	// Leaving counts the files in it that were taken as gone.
	Leaving int
	// EmptyParts are the topmost empty folders in it.
	EmptyParts []Tree
}

// In searches one folder. One that does not exist is not empty, and has no parts.
func (s EmptySearch) In(ctx context.Context, folder string) (Tree, error) {
	tree := Tree{Folder: folder, Leaving: s.Leaving[folder]}
	inner, files, err := s.read(&tree)
	if errors.Is(err, fs.ErrNotExist) {
		return tree, nil
	}
	if err := errors.Join(err, ctx.Err()); err != nil {
		return tree, err
	}
	tree.IsEmpty = files <= tree.Leaving
	for _, name := range inner {
		part, err := s.In(ctx, folder+name+"/")
		if err != nil {
			return tree, err
		}
		tree.IsEmpty = tree.IsEmpty && part.IsEmpty
		tree.Changed = retention.Latest(tree.Changed, part.Changed)
		tree.Leaving += part.Leaving
		if part.IsEmpty {
			part.EmptyParts = nil
			tree.EmptyParts = append(tree.EmptyParts, part)
		} else {
			tree.EmptyParts = append(tree.EmptyParts, part.EmptyParts...)
		}
	}
	return tree, nil
}

// read names the folders to enter, counts the other entries, and sets the tree's own time.
func (s EmptySearch) read(tree *Tree) (inner []string, files int, err error) {
	dir, err := os.Open(tree.Folder)
	if err != nil {
		return nil, 0, err
	}
	defer dir.Close()
	for err == nil {
		var entries []fs.DirEntry
		entries, err = dir.ReadDir(filesPerChunk)
		for _, entry := range entries {
			if entry.IsDir() && s.Enters(entry.Name()) {
				inner = append(inner, entry.Name())
			} else {
				files++
			}
		}
	}
	if !errors.Is(err, io.EOF) {
		return nil, 0, err
	}
	info, err := dir.Stat()
	if err != nil {
		return nil, 0, err
	}
	tree.Changed = info.ModTime().UTC()
	slices.Sort(inner)
	return inner, files, nil
}

// RemoveEmpty removes a local folder and the folders in it. It cannot take a file, since the kernel refuses to remove a folder that has one.
func RemoveEmpty(folder string) (isInUse bool, err error) {
	entries, err := os.ReadDir(folder)
	for i := 0; err == nil && i < len(entries); i++ {
		if entries[i].IsDir() {
			_, err = RemoveEmpty(folder + entries[i].Name() + "/")
		}
	}
	if err == nil {
		err = unix.Rmdir(folder)
	}
	switch {
	case err == nil || errors.Is(err, fs.ErrNotExist):
		return false, nil
	case errors.Is(err, fs.ErrExist):
		return true, nil
	}
	return false, fmt.Errorf("remove the folder %s: %w", folder, err)
}
