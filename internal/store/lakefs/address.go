package lakefs

import (
	"bytes"
	"net/url"
	"path"
	"slices"

	"github.com/keeptil/keeptil/internal/store/lakefs/ranges"
)

var (
	schemeEnd = []byte("://")
	dataPart  = []byte("/" + dataFolder)
	// schemes are those that lakeFS can resolve.
	schemes = []string{"s3", "gs", "https", "http", "local", "mem", "memory"}
)

// eachKey visits every key under data/ that an address may mean.
//
// A full address is not compared with the namespace, which has many spellings: the server's own path to a local
// blockstore, that path doubled, Azure's several hosts. Whatever follows a /data/ in it counts, wherever it points.
// lakeFS never gives two objects one name, so this keeps nothing more in practice, and no spelling can lose anything.
func eachKey(address []byte, kind ranges.AddressType, visit func(key []byte) error) error {
	scheme, rest, full := bytes.Cut(address, schemeEnd)
	switch {
	case len(address) == 0 || kind > ranges.Full || kind == ranges.Full && !full,
		full && !slices.Contains(schemes, string(bytes.ToLower(scheme))),
		kind == ranges.Full && string(scheme) == "local" && !bytes.HasPrefix(rest, []byte("/")):
		return repositoryErrorf("the address %q cannot be classified, so it is not known which file it keeps", address)
	case !full:
		rest = address
	}
	var room [3][]byte
	for _, rest := range appendSpellings(room[:0], rest) {
		for found := bytes.HasPrefix(rest, dataPart[1:]); ; {
			if found {
				if err := visit(rest); err != nil {
					return err
				}
			}
			at := bytes.Index(rest, dataPart)
			if at < 0 {
				break
			}
			rest, found = rest[at+1:], true
		}
	}
	return nil
}

// appendSpellings adds an address as it is, and as storage may read it.
func appendSpellings(all [][]byte, address []byte) [][]byte {
	all = append(all, address)
	if bytes.Contains(address, []byte("%")) {
		decoded, err := url.PathUnescape(string(address))
		if err == nil {
			all = append(all, []byte(decoded))
		}
	}
	if bytes.Contains(address, []byte("./")) || bytes.Contains(address, []byte("//")) { // a file system would tidy it
		all = append(all, []byte(path.Clean(string(address))))
	}
	return all
}

// foreignName reports whether a key has a character that lakeFS never puts in one, such as the dot of a file type.
func foreignName(key []byte) bool {
	return bytes.ContainsFunc(key, func(c rune) bool {
		alphanumeric := c >= 'a' && c <= 'z' || c >= 'A' && c <= 'Z' || c >= '0' && c <= '9'
		return !alphanumeric && c != '/' && c != ',' && c != '-' && c != '_' && c != '!'
	})
}
