package config

// ArchiveTo is a rule's `archive` key. A kind with more keys there embeds it.
type ArchiveTo struct {
	To string `json:"to" policy:"required"`
}

// ArchiveUse is a place where the policy names an archive.
type ArchiveUse struct {
	Name string
	// At has no message. It is where to report that there is no such archive.
	At Problem
}

// UseArchive notes that the `archive` key at path names an archive, and returns the name for Rule.Archive.
// It returns nothing for a key that was left out.
func (s *Section) UseArchive(path string, key *ArchiveTo) string {
	if key == nil || key.To == "" {
		return ""
	}
	path = joinPath(path, "to")
	s.Archives = append(s.Archives, ArchiveUse{Name: key.To, At: s.problem(s.nearest(path).start(), path, "")})
	return key.To
}
