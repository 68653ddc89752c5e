package session

import (
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/sweep"
)

// These are the identities under which a session keeps memos. A prefix goes on with a store's identity, a kind or an archive.
const (
	placesPrefix    = "places of "
	kindPrefix      = "kind "
	restoredPrefix  = "restored to "
	coveragePrefix  = "covered in "
	addressesPrefix = "addresses of archive "
	versionsTable   = "archive versions"
	personalTable   = "personal keys"
	// BaselinesTable has the policy that was last approved for each store.
	BaselinesTable = "baselines"
)

// sortsUnder returns the sorts of memo that are kept under an identity, and the stores that they are for.
// The other identities have memos that any reader can do without, or that are no store's.
func (e *Env) sortsUnder(table string, request MemoRepairRequest) ([]retention.MemoSort, Scope) {
	rest := func(prefix string) string { return strings.TrimPrefix(table, prefix) }
	switch {
	case strings.HasPrefix(table, restoredPrefix):
		return []retention.MemoSort{{
			IsReadable: storekit.IsJSON[restoredChunk],
			Lost:       "which records were restored, and how long they must stay", Risks: retention.Risks{Deletion: true},
		}}, scopeOf(rest(restoredPrefix))
	case strings.HasPrefix(table, coveragePrefix):
		return []retention.MemoSort{{
			IsReadable: storekit.IsJSON[obligation.CoveredRule], Lost: "a rule that an obligation has covered, whose data may still be there",
		}}, scopeOf(rest(coveragePrefix))
	case strings.HasPrefix(table, addressesPrefix):
		return []retention.MemoSort{{
			IsReadable: storekit.IsJSON[archiveAddress], Rebuild: e.presentAddress,
			Lost: "a former address of an archive, which may still have segments", Risks: retention.Risks{Erasure: true},
		}}, Scope{}
	case table == versionsTable:
		return append(slices.Clone(sweep.MemoSorts), retention.MemoSort{
			Prefix: oldOwnerPrefix, IsReadable: storekit.IsJSON[oldOwner],
			Lost: "a store that may have old versions of segments in an archive", Risks: retention.Risks{Erasure: true},
		}), Scope{}
	case table == personalTable:
		return []retention.MemoSort{{
			IsReadable: storekit.IsJSON[rememberedPersonal], Rebuild: e.presentPersonal,
			Lost: "where people are in the archived records of a store that has left the policy", Risks: retention.Risks{Erasure: true},
		}}, Scope{}
	case table == BaselinesTable:
		return []retention.MemoSort{request.Baselines}, Scope{}
	case strings.HasPrefix(table, kindPrefix):
		return sortsOfKind(request.Kinds, rest(kindPrefix), retention.InKindMemos), Scope{Kind: rest(kindPrefix)}
	case strings.HasPrefix(table, placesPrefix):
		scope := scopeOf(rest(placesPrefix))
		return sortsOfKind(request.Kinds, scope.Kind, retention.InPlaces), scope
	}
	scope := scopeOf(table)
	return sortsOfKind(request.Kinds, scope.Kind, retention.InMemos), scope
}

func scopeOf(identity string) Scope {
	kind, _, _ := strings.Cut(identity, ":")
	return Scope{Kind: kind, Identity: identity}
}

func sortsOfKind(kinds []config.Kind, name string, in retention.MemoScope) []retention.MemoSort {
	i := slices.IndexFunc(kinds, func(kind config.Kind) bool { return kind.Name == name })
	if i < 0 {
		return nil
	}
	// Any kind can delete files through a sweep.Ledger.
	return storekit.Filter(slices.Concat(kinds[i].Memos, sweep.MemoSorts), func(sort retention.MemoSort) bool { return sort.In == in })
}

// presentAddress gives the memo of an address that an archive of the policy still has.
func (e *Env) presentAddress(key string) string {
	for _, a := range e.Policy.Archives {
		address := addressOfArchive(a)
		if address.String() == key {
			return string(storekit.Encode(address))
		}
	}
	return ""
}

// presentPersonal gives the memo of a store that is still in the policy, as its next apply would write it.
func (e *Env) presentPersonal(name string) string {
	for _, store := range e.Policy.Stores {
		if store.Name == name {
			return string(storekit.Encode(rememberedPersonal{Digest: store.PersonalDigest(), Snapshot: e.Policy.Snapshot()}))
		}
	}
	return ""
}
