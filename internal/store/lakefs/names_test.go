package lakefs

import (
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/store/lakefs/ranges"
)

func keysOf(address string, kind ranges.AddressType) (keys []string, err error) {
	err = eachKey([]byte(address), kind, func(key []byte) error {
		keys = append(keys, string(key))
		return nil
	})
	return keys, err
}

func TestEverySpellingKeepsItsFile(t *testing.T) {
	for address, kind := range map[string]ranges.AddressType{
		"data/p/x,s":                                             ranges.Relative,
		"./data//p/x,s":                                          ranges.Unstated,
		"local://repo/data/p/x,s":                                ranges.Unstated,
		"local:///srv/data/block/repo/data/p/x,s":                ranges.Full,
		"local:///srv/block/srv/block/repo/data/p/x,s":           ranges.Full,
		"s3://data/data/p/x,s":                                   ranges.Full,
		"gs://bucket/repo/data/p/x,s":                            ranges.Full,
		"https://a.blob.core.windows.net/c/repo/data/p/x%2Cs":    ranges.Full,
		"https://a.adls.core.windows.net/c/repo/data/q/../p/x,s": ranges.Full,
	} {
		if keys, err := keysOf(address, kind); err != nil || !slices.Contains(keys, "data/p/x,s") {
			t.Errorf("%s keeps %q (%v)", address, keys, err)
		}
	}
}

func TestUnclassifiedAddresses(t *testing.T) {
	for address, kind := range map[string]ranges.AddressType{
		"": ranges.Relative, "data/a": ranges.Full, "data/b": 3, "ftp://host/data/a": ranges.Unstated, "local://p/x": ranges.Full,
	} {
		if keys, err := keysOf(address, kind); err == nil {
			t.Errorf("%q of type %d is taken to keep %q", address, kind, keys)
		}
	}
}

func FuzzAddress(f *testing.F) {
	f.Add("s3://bucket/repo", "p/x,s")
	f.Add("local:///srv/data//./block", "data/%41/../x")
	f.Add("https://a.blob.core.windows.net/c%", "!ab/c/p/x")
	f.Fuzz(func(t *testing.T, namespace, name string) {
		key := dataFolder + name
		for _, address := range []string{key, namespace + "/" + key} {
			// A name with :// in it is not lakeFS's, and its file is never deleted.
			if keys, err := keysOf(address, ranges.Unstated); err == nil && !strings.Contains(name, "://") && !slices.Contains(keys, key) {
				t.Errorf("%q keeps %q, and not %q", address, keys, key)
			}
		}
	})
}

func TestCloudNamespaces(t *testing.T) {
	for address, want := range map[string]string{
		"s3://bucket": "s3://bucket/", "gs://bucket/repo/": "gs://bucket/repo/", "local://../repo": "/block/repo/",
		"https://account.blob.core.windows.net/container/repo": "azblob://account.blob.core.windows.net/container/repo/",
		"mem://repo": "", "/etc": "",
	} {
		if place, err := (Storage{LocalRoot: "/block"}).locate(address); (err != nil) != (want == "") || err == nil && place.String() != want {
			t.Errorf("%s is at %s (%v)", address, place, err)
		}
	}
}

func TestProtectionPatterns(t *testing.T) {
	for pattern, want := range map[string]bool{
		"release-1": true, "release-*": true, "{main,release-?}": true, "{a,re{l,x}}ease-[0-9]": true, "[": true,
		"release": false, "{main,dev}": false, "release-[!0-9]": false, "": false,
		strings.Repeat("{a,b}", 60): true, // too many to try
	} {
		got := protects([]string{pattern}, "release-1")
		if got != want {
			t.Errorf("%q protects release-1: %v", pattern, got)
		}
	}
}

func FuzzProtection(f *testing.F) {
	f.Add("release-*", "release-1")
	f.Add("{a,b}?", "bc")
	f.Fuzz(func(t *testing.T, pattern, branch string) {
		matched, _ := path.Match(pattern, branch)
		got := protects([]string{pattern}, branch)
		if matched && !got && branch != "" && !strings.ContainsAny(pattern, "{[") && !foreignName([]byte(branch)) {
			t.Errorf("%q does not protect %q", pattern, branch)
		}
	})
}
