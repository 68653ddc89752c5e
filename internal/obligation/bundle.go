package obligation

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"slices"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/state"
)

const (
	bundleFormat = 1
	// purpose keeps a bundle's signature from passing for any other.
	purpose = "keeptil evidence 1"
	// A page carries its bundle in a last comment.
	pageMark, pageEnd = "<!-- keeptil-evidence ", " -->"
)

// Evidence is what a bundle signs.
type Evidence struct {
	Report
	Actor     string        `json:"actor"`
	PublicKey string        `json:"public_key"`
	Policy    PolicyCopy    `json:"policy"`
	Audit     audit.Excerpt `json:"audit"`
	// Digests is set where digests stand for the items' names.
	Digests bool `json:"digests,omitempty"`
	// Receipt is set where the evidence is of one erasure, and not of the obligations. Package erasure has its form.
	Receipt json.RawMessage `json:"receipt,omitempty"`
	// PageSHA256 is that of the page that the bundle comes in, if any.
	PageSHA256 string `json:"page_sha256,omitempty"`
}

// PolicyCopy is the policy's values by their keys. The file itself could have secrets in it.
type PolicyCopy struct {
	File     string            `json:"file"`
	Settings map[string]string `json:"settings"`
}

type bundle struct {
	Format    int             `json:"keeptil_evidence"`
	Evidence  json.RawMessage `json:"evidence"`
	Signature []byte          `json:"signature"`
}

// Gather adds to a report the policy, and the audit records that it cites, with their proofs.
func Gather(ctx context.Context, tx state.Tx, log *audit.Log, p *policy.Policy, report *Report, actor string) (e Evidence, err error) {
	e = Evidence{Report: *report, Actor: actor, PublicKey: log.PublicKey(), Policy: PolicyCopy{p.File, p.Settings()}}
	var cited []int64
	for _, o := range report.Obligations {
		for _, f := range o.Findings {
			if f.Runs != nil && f.Runs.Record != nil {
				cited = append(cited, *f.Runs.Record)
			}
		}
	}
	if report.Period != nil {
		for _, breach := range report.Period.Breaches {
			cited = append(cited, breach.Record)
		}
	}
	e.Audit, err = log.Excerpt(ctx, tx, cited)
	return e, err
}

// Bundle signs the evidence, as one line of JSON.
func (e Evidence) Bundle(log *audit.Log) ([]byte, error) {
	text, err := json.Marshal(e)
	if err != nil {
		return nil, err
	}
	text, err = json.Marshal(bundle{Format: bundleFormat, Evidence: text, Signature: log.Sign(purpose, text)})
	return append(text, '\n'), err
}

// Page gives the evidence as HTML, with a bundle inside that also signs the page's own text.
func (e Evidence) Page(log *audit.Log) ([]byte, error) {
	var page bytes.Buffer
	if err := pages.ExecuteTemplate(&page, "evidence.html", e); err != nil {
		return nil, err
	}
	return e.SignPage(log, page.Bytes())
}

// SignPage is Page for HTML that is given, and ends with a line's end.
func (e Evidence) SignPage(log *audit.Log, page []byte) ([]byte, error) {
	e.PageSHA256 = digest(page)
	signed, err := e.Bundle(log)
	return slices.Concat(page, []byte(pageMark+base64.StdEncoding.EncodeToString(signed)+pageEnd+"\n")), err
}

// digest is the same whichever line ends the page has come to have.
func digest(page []byte) string {
	sum := sha256.Sum256(bytes.ReplaceAll(page, []byte("\r\n"), []byte("\n")))
	return hex.EncodeToString(sum[:])
}

func damaged(cause string) error { return audit.VerifyError{Of: "bundle", Cause: cause} }

// signerOf finds the key that must have signed some evidence: the trusted one, or the one that it has handed over to.
// It never goes back to an earlier key, since whoever has stolen a retired key can sign anything under an old date.
func signerOf(text []byte, trusted string) (string, error) {
	var claimed struct {
		Audit audit.Excerpt `json:"audit"`
	}
	if json.Unmarshal(text, &claimed) != nil {
		return "", damaged("its evidence cannot be read")
	}
	signer, err := claimed.Audit.Handovers.Successor(trusted)
	if err != nil {
		return "", damaged(wrongKey)
	}
	return signer, nil
}

const wrongKey = "it was changed, or signed with another key; evidence from before a rotation needs the key of its time, which `keeptil audit key --all` lists"

// Verify checks a bundle or a page against its public key or an earlier one, and returns what it says.
func Verify(file []byte, publicKey string) (e Evidence, err error) {
	var pageSHA256 string
	at := bytes.LastIndex(file, []byte(pageMark))
	if at >= 0 {
		encoded, whole := bytes.CutSuffix(bytes.TrimSpace(file[at+len(pageMark):]), []byte(pageEnd))
		pageSHA256 = digest(file[:at])
		file, err = base64.StdEncoding.Strict().AppendDecode(nil, encoded)
		if err != nil || !whole {
			return e, damaged("the page's last line was changed")
		}
	}
	var b bundle
	var compact bytes.Buffer
	if json.Compact(&compact, file) != nil || json.Unmarshal(compact.Bytes(), &b) != nil || b.Format < 1 {
		return e, damaged("the file is not a bundle, or is damaged")
	}
	if b.Format > bundleFormat {
		return e, damaged("it is of a newer format than this keeptil knows")
	}
	// Decoding forgives some changes, such as a key's letter case.
	if again, err := json.Marshal(b); err != nil || !bytes.Equal(again, compact.Bytes()) {
		return e, damaged("it was changed")
	}
	publicKey, err = signerOf(b.Evidence, publicKey)
	if err != nil {
		return e, err
	}
	if valid, err := audit.Signed(publicKey, purpose, b.Evidence, b.Signature); err != nil {
		return e, err
	} else if !valid {
		return e, damaged(wrongKey)
	}
	if err := json.Unmarshal(b.Evidence, &e); err != nil {
		return e, damaged("its evidence cannot be read")
	}
	if pageSHA256 != "" && pageSHA256 != e.PageSHA256 {
		return e, damaged("the page's text was changed")
	}
	return e, e.Audit.Verify(publicKey)
}
