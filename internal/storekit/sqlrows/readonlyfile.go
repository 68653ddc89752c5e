package sqlrows

import "os"

// IsReadOnlyFile reports whether a SQLite file is there, and OpenFile would refuse to write it.
func IsReadOnlyFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && !mayWrite(path, info)
}
