package mongodb

import (
	"testing"

	"github.com/keeptil/keeptil/internal/testing/storetest"
)

func TestExplainOpensOnlyTheSegmentsThatCanHaveADocument(t *testing.T) {
	v := newVault(t, oldLogs)
	for _, id := range []string{"a", "b", "c"} {
		v.insert("logs", d("_id", id, "at", v.ago(40)))
		v.MustApply()
	}
	v.RequireSearch("logs/b", storetest.Search{Opened: 1, Records: 1})
	v.RequireSearch("logs/z", storetest.Search{})
	v.must(v.db.Client().Database("admin").RunCommand(t.Context(), d("renameCollection", v.db.Name()+".logs", "to", v.db.Name()+".former")).Err())
	v.insert("logs", d("_id", "new", "at", v.ago(1)))
	v.RequireSearch("former/b", storetest.Search{Opened: 1, Records: 1})
}

func TestExplainFindsChildrenThatNameTheirParentByAKey(t *testing.T) {
	v := newVault(t, `
  - name: chats
    collection: chats
    time: {field: at}
    older_than: 30d
    children: [{collection: lines, key: chat, parent_key: code, time: {field: at}}]`)
	for _, id := range []string{"a", "b", "c"} {
		v.insert("chats", d("_id", id, "code", "code-"+id, "at", v.ago(40)))
		v.insert("lines", d("_id", "of-"+id, "chat", "code-"+id, "at", v.ago(40)))
		v.MustApply()
	}
	v.RequireSearch("chats/b", storetest.Search{Opened: 1, Records: 2})
	v.RequireSearch("chats/code-b", storetest.Search{Opened: 3, Records: 1})
}
