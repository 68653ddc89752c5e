package blob

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/keeptil/keeptil/internal/config"
)

// Place is a parsed address. All the ways to write one address give the same Place.
type Place struct {
	// Scheme is s3, gs or azblob; empty for a local path.
	Scheme string
	Bucket string
	// Account is the Azure storage account, where the address names one.
	Account string
	// Domain is that of Azure China or Azure Government; empty for the public cloud.
	Domain string `json:",omitempty"`
	// Key is the path in the bucket, or the absolute local path. It is never percent-decoded.
	Key string
}

// ErrUnknownScheme is for an address in storage that this package cannot reach.
var ErrUnknownScheme = errors.New("only directories, s3://, gs:// and azblob:// (or az://, abfss://) are supported")

var errCredentials = errors.New("it must be a folder or a bucket's address, with no credentials in it; write ./ before a folder that has : and @ in its name")

// LocateFolder reads a folder's address as a user wrote it. It refuses anything in it that could be a secret.
func LocateFolder(address, dir string) (Place, error) {
	address = strings.TrimSpace(address)
	place, err := Locate(address, dir)
	switch {
	case err != nil:
		return Place{}, err
	case place.IsLocal() && config.HasCredentials(strings.TrimPrefix(address, "file://")):
		return Place{}, errCredentials
	case !place.IsLocal() && strings.Contains(place.Key, "?"):
		return Place{}, errors.New("takes no ?options; use the keys s3_endpoint, region and path_style")
	case strings.HasPrefix(address, "~"):
		return Place{}, errors.New("~ is not expanded; write ${HOME}")
	}
	return place.AsFolder(), nil
}

// Locate reads an address. A relative path starts from dir. A trailing slash is kept.
func Locate(address, dir string) (Place, error) {
	scheme, rest, isURL := strings.Cut(address, "://")
	if !isURL || strings.Contains(scheme, "/") {
		return localPlace(address, dir), nil
	}
	if strings.ContainsAny(scheme, ":@") { // the errors below quote the scheme
		return Place{}, errCredentials
	}
	host, key, _ := strings.Cut(rest, "/")
	place := Place{Bucket: host, Key: key}
	var err error
	switch strings.ToLower(scheme) {
	case "file":
		return localPlace(strings.TrimPrefix(rest, "localhost"), dir), nil
	case "s3", "s3a", "s3n", "r2":
		place.Scheme = "s3"
	case "gs", "gcs":
		place.Scheme = "gs"
	case "azblob", "az", "azure", "abfs", "abfss", "https":
		place.Scheme = "azblob"
		container, server, containerFirst := strings.Cut(host, "@")
		switch {
		case containerFirst && strings.Contains(server, ".core."):
			place.Bucket = container
			err = place.setAzureServer(server)
		case containerFirst && strings.HasSuffix(server, ".fabric.microsoft.com"):
			err = ErrUnknownScheme
		case strings.Contains(host, ".blob.core.") || strings.Contains(host, ".dfs.core."):
			err = place.setAzureServer(host)
			place.Bucket, place.Key, _ = strings.Cut(key, "/")
		case strings.EqualFold(scheme, "https"):
			err = ErrUnknownScheme
		}
	default:
		err = ErrUnknownScheme
	}
	if err != nil {
		return Place{}, fmt.Errorf("%s:// address: %w", scheme, err)
	}
	// With no account before it, a container named like a host would read back as one.
	likeHost := place.Scheme == "azblob" && place.Account == "" && strings.Contains(place.Bucket, ".core.")
	if place.Bucket == "" || likeHost || strings.ContainsAny(place.Bucket+place.Account, "@:?") {
		return Place{}, fmt.Errorf("%s:// address: it must start with a bucket's name, and carry no credentials", scheme)
	}
	return place, nil
}

const azureDomain = "core.windows.net"

// setAzureServer reads ACCOUNT.blob.DOMAIN or ACCOUNT.dfs.DOMAIN. It takes only Azure's own domains, since credentials go there.
func (p *Place) setAzureServer(host string) error {
	p.Account, _, _ = strings.Cut(host, ".")
	_, domain, _ := strings.Cut(host, ".core.")
	domain = "core." + strings.TrimSuffix(strings.ToLower(domain), ":443")
	switch domain {
	case azureDomain:
		return nil
	case "core.chinacloudapi.cn", "core.usgovcloudapi.net":
		if p.Account != "" {
			p.Domain = domain
			return nil
		}
	}
	return ErrUnknownScheme
}

func localPlace(path, dir string) Place {
	key := filepath.Clean(path)
	if !filepath.IsAbs(key) {
		key = filepath.Join(dir, key)
	}
	if strings.HasSuffix(path, "/") {
		return Place{Key: key}.AsFolder()
	}
	return Place{Key: key}
}

// IsLocal reports whether the place is in the local file system.
func (p Place) IsLocal() bool { return p.Scheme == "" }

// Root is the place's bucket alone.
func (p Place) Root() Place {
	p.Key = ""
	return p
}

// At returns another key in the same bucket.
func (p Place) At(key string) Place {
	p.Key = key
	return p
}

// AsFolder returns the place with a key that can be listed and appended to.
func (p Place) AsFolder() Place {
	p.Key = strings.TrimRight(p.Key, "/")
	if p.Key != "" || p.IsLocal() {
		p.Key += "/"
	}
	return p
}

// Contains reports whether other is inside this folder.
func (p Place) Contains(other Place) bool {
	return p.Root() == other.Root() && strings.HasPrefix(other.Key, p.AsFolder().Key)
}

// String gives an address that Locate reads back.
func (p Place) String() string {
	switch {
	case p.IsLocal():
		return p.Key
	case p.Account != "":
		return "azblob://" + p.Account + ".blob." + cmp.Or(p.Domain, azureDomain) + "/" + p.Bucket + "/" + p.Key
	}
	return p.Scheme + "://" + p.Bucket + "/" + p.Key
}

// credentialParts are the parts of a URL that can hold some: all up to its last @, and its query.
var credentialParts = regexp.MustCompile(`(?s)(://)[^?]*@|\?.*`)

// WithoutCredentials is for showing an address that another program has stored, perhaps with its keys.
func WithoutCredentials(address string) string {
	if !strings.Contains(address, "://") {
		return address
	}
	_, err := Locate(address, "/")
	if err == nil && !strings.Contains(address, "?") {
		return address
	}
	return credentialParts.ReplaceAllString(address, "$1")
}
