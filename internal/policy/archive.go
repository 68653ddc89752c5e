package policy

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"filippo.io/age"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
)

// Archive is one entry under archives.
type Archive struct {
	Name string
	// Place is a folder.
	Place blob.Place
	// Keep counts from archiving. Left out, segments stay for ever.
	Keep      *retention.Duration
	EncryptTo []Recipient
	// Merges is set unless the policy says that small segments stay as they are.
	Merges bool
	// IdentityFile is the absolute path of the age keys that read the archive, where this machine has them.
	IdentityFile string
	Options      blob.Options
	// Unset are its missing variables. While there are any, it must not be opened.
	Unset config.Problems

	settings map[string]string
}

type archiveKeys struct {
	URL          string              `json:"url" policy:"required"`
	Keep         *retention.Duration `json:"keep"`
	Merge        *bool               `json:"merge"`
	EncryptTo    []Recipient         `json:"encrypt_to"`
	IdentityFile string              `json:"identity_file"`
	blob.Options
	// Storage has versions where the stores have it.
	Storage struct {
		Versions blob.VersionOptions `json:"versions"`
	} `json:"storage"`
}

// Recipient is an age public key.
type Recipient struct {
	age.Recipient
	text string
}

func (r Recipient) String() string { return r.text }

// UnmarshalText never quotes the text, which may be the private key by mistake.
func (r *Recipient) UnmarshalText(text []byte) error {
	parsed, err := age.ParseRecipients(strings.NewReader(strings.TrimSpace(string(text))))
	if err != nil || len(parsed) != 1 {
		return errors.New("expected one age public key, which starts with age1; `age-keygen -y FILE` prints it")
	}
	*r = Recipient{Recipient: parsed[0], text: strings.TrimSpace(string(text))}
	return nil
}

func (p *Policy) readArchives(section *config.Section, archives *config.Node) config.Problems {
	if archives == nil {
		return nil
	}
	if archives.Shape != config.Mapping || len(archives.Children) == 0 {
		section.Failf("archives", "expected at least one archive, each under its own name")
		return nil
	}
	var problems config.Problems
	for _, node := range archives.Children {
		own := config.NewSection(section.Source, "archives."+node.Key, node)
		p.Archives = append(p.Archives, readArchive(own, node.Key, p.Archives))
		p.Secrets = append(p.Secrets, own.Secrets...)
		problems = append(problems, own.Problems...)
	}
	return problems
}

func readArchive(section *config.Section, name string, others []Archive) Archive {
	if err := config.CheckName(name); err != nil {
		section.Failf("", "%v", err)
	}
	var keys archiveKeys
	config.Decode(section, &keys)
	a := Archive{Name: name, Keep: keys.Keep, EncryptTo: keys.EncryptTo, Options: keys.Options, Unset: section.Unset, settings: section.Settings}
	a.Merges = keys.Merge == nil || *keys.Merge
	if keys.Storage.Versions.OlderThan != nil {
		if keys.Versions.OlderThan != nil {
			section.Failf("versions", "is set under storage too; remove one of them")
		}
		a.Options.Versions = keys.Storage.Versions
	}
	if keys.Keep != nil && keys.Keep.IsZero() {
		section.Failf("keep", "would delete every segment at the next run; give it a length, or remove it to keep them for ever")
	}
	if strings.Contains(strings.ToUpper(keys.IdentityFile), "AGE-SECRET-KEY-") {
		section.Failf("identity_file", "must be the path of a file, not the key itself")
	} else if keys.IdentityFile != "" {
		a.IdentityFile = section.Abs(keys.IdentityFile)
	}
	if keys.URL == "" {
		return a
	}
	place, err := blob.LocateFolder(keys.URL, section.Dir)
	if err != nil {
		section.Failf("url", "%v", err)
		return a
	}
	a.Place = place
	if err := cmp.Or(a.Options.Check(place), a.Options.CheckEndpoint(keys.URL)); err != nil && len(section.Unset) == 0 {
		section.Failf("", "%v", err)
	}
	for _, other := range others {
		// One's keep would delete the other's segments.
		if other.Place != (blob.Place{}) && other.Options.S3Endpoint == a.Options.S3Endpoint && (other.Place.Contains(a.Place) || a.Place.Contains(other.Place)) {
			section.Failf("url", "overlaps archive %s; give each a folder of its own", other.Name)
		}
	}
	return a
}

// linkArchives makes the archives that a store's rules name part of its settings and of what it needs, and chooses the one for its holds.
func (p *Policy) linkArchives(store *Store, uses []config.ArchiveUse) config.Problems {
	var problems config.Problems
	for _, use := range uses {
		archive, err := p.Archive(use.Name)
		if err != nil {
			use.At.Message = err.Error()
			problems = append(problems, use.At)
		} else if !slices.Contains(store.Archives, use.Name) {
			store.Archives = append(store.Archives, use.Name)
			store.Unset = append(store.Unset, archive.Unset...)
			maps.Copy(store.Settings, archive.Settings())
		}
	}
	_, unknown := p.Archive(store.HoldArchive)
	switch {
	case store.HoldArchive == noHoldArchive && unknown != nil:
		store.HoldArchive = ""
	case store.HoldArchive != "":
	case len(store.Archives) > 0:
		store.HoldArchive = store.Archives[0]
	case len(p.Archives) > 0:
		store.HoldArchive = p.Archives[0].Name
	}
	return problems
}

// PastKeep reports whether a segment has had its time.
func (a Archive) PastKeep(archived, now time.Time) bool {
	return a.Keep != nil && a.Keep.After(archived).Before(now)
}

// VersionsSetting is the whole key of Options.Versions.OlderThan, as the policy has it or would.
func (a Archive) VersionsSetting() string {
	const key = "versions.older_than"
	if a.settings[key] != "" {
		return "archives." + a.Name + "." + key
	}
	return "archives." + a.Name + ".storage." + key
}

// Settings are the values that the policy states for the archive, under their whole paths.
func (a Archive) Settings() map[string]string {
	settings := map[string]string{}
	for key, value := range a.settings {
		settings["archives."+a.Name+"."+key] = value
	}
	return settings
}

// Archive finds an archive by its name.
func (p *Policy) Archive(name string) (Archive, error) {
	var known []string
	for _, archive := range p.Archives {
		if archive.Name == name {
			return archive, nil
		}
		known = append(known, archive.Name)
	}
	return Archive{}, retention.UsageError{Err: fmt.Errorf("there is no archive named %q under archives%s", name, retention.Suggest(name, known))}
}
