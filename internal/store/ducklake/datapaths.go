package ducklake

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// A lake's files can be copied to a new data path, and the old one left as it was. No rule reaches the files there,
// so each data path is one of the store's places until it is seen empty or is retired.

// rememberDataPath is for a data path that has been verified. It also forgets the former ones that are empty.
func (inv *inventory) rememberDataPath(ctx context.Context, run retention.Run) error {
	root := inv.storage.root.String()
	known, err := storekit.LoadText(ctx, run.Places, root)
	if err == nil && known == "" {
		err = run.Places.Save(ctx, map[string]string{root: "data path"})
	}
	if err != nil {
		return err
	}
	_, empty, err := inv.lookAtFormerDataPaths(ctx, run)
	if err != nil || len(empty) == 0 {
		return err
	}
	return storekit.Forget(ctx, run.Places, empty...)
}

// lookAtFormerDataPaths returns a finding for each that may still have some of DuckLake's files, and the addresses of the others.
func (l *Lake) lookAtFormerDataPaths(ctx context.Context, run retention.Run) (findings []retention.Finding, empty []string, err error) {
	known, err := run.Places.Load(ctx, "")
	for _, address := range slices.Sorted(maps.Keys(known)) {
		folder := canonicalFolder(address)
		if l.storage.root.Contains(folder) {
			continue
		}
		isLeft := func(key string) bool { return byDuckLake(key) && !l.storage.root.Contains(folder.At(key)) }
		hasFiles, listErr := l.storage.HasAny(ctx, folder, func(file blob.Object) bool { return isLeft(file.Key) })
		hasOld, oldErr := l.storage.HasOld(ctx, folder, isLeft)
		var state string
		switch {
		case hasFiles:
			state = "still has files"
		case listErr != nil:
			state = "cannot be listed"
		case hasOld:
			state = "still has old versions of its files"
		case oldErr != nil:
			state = "may have old versions of its files"
		default:
			empty = append(empty, address)
			continue
		}
		why := fmt.Sprintf("the former data path %q, which %s; empty it, or run `keeptil store retire`", address, state)
		findings = append(findings, retention.Finding{
			Names: retention.Named(address, time.Time{}), Standing: retention.Unreferenced, Part: true, Keepers: []retention.Keeper{retention.Doubt(why)},
		})
	}
	return findings, empty, err
}
