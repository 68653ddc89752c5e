package storekit

// Author is the store in the policy that wrote a memo. It is for a kind in which two stores can have one identity, and so share their memos.
type Author struct {
	Store    string `json:"store"`
	Location string `json:"location"`
}

// IsAuthor is still true after the store has been renamed, or given another address.
func (a Author) IsAuthor(other Author) bool {
	return a.Store == other.Store || a.Location == other.Location
}
