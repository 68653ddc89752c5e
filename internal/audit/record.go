// Package audit is the signed, append-only log: a Merkle tree (RFC 6962) over JSON records.
package audit

import (
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
)

// Type is what a record is about.
type Type string

// The types of record.
const (
	Run        Type = "run"      // an apply, or a verb that changes a store, has begun
	Approval   Type = "approval" // a plan was let past its limits
	Intent     Type = "intent"   // a batch is about to be acted on
	Outcome    Type = "outcome"  // what was seen of that batch afterwards
	Result     Type = "result"   // how a run ended
	Repeat     Type = "repeat"   // some runs had nothing to record, and ended as the one before them; it has the last one's id and facts
	Hold       Type = "hold"
	Release    Type = "release"
	Resolution Type = "resolution" // a new hold's store has answered for it, with its identity and what the hold matches
	Amendment  Type = "amendment"  // a hold has more pins or its store another name, or an older hold's row is signed as it stands
	Repair     Type = "repair"     // a hold's row was put back as the log has it, or a damaged memo was rebuilt or dropped
	Rotation   Type = "rotation"   // the signing key has handed over to another
	Retirement Type = "retirement" // someone has said that a place which keeptil remembered has no data any more, or has cleared a doubt
	Segment    Type = "segment"    // a file of an archive was written and read back
	Erasure    Type = "erasure"    // a request to erase a person was added, approved, cancelled or done; it has no identifier
	Proof      Type = "proof"      // prove's verdicts have changed; the facts have them all
)

// ArchiveFact names an archive. An outcome has it if its items went there first.
const ArchiveFact = "archive"

// HoldFact has the hold's id in a resolution, an amendment or a repair.
const HoldFact = "hold"

// ApplyCommand is the "command" fact of a run that carries out the policy, whoever starts it.
const ApplyCommand = "apply"

// Record is one entry. The log is for ever, so it holds counts and digests, never item names or error texts.
type Record struct {
	Seq        int64     `json:"seq"`
	Type       Type      `json:"type"`
	Time       time.Time `json:"time"`
	Actor      string    `json:"actor"`
	PolicyHash string    `json:"policy_hash"`

	Run      string           `json:"run,omitempty"`
	Store    string           `json:"store,omitempty"`
	Identity string           `json:"identity,omitempty"`
	Stage    string           `json:"stage,omitempty"`
	Rule     string           `json:"rule,omitempty"`
	Action   retention.Action `json:"action,omitempty"`

	// Intent is the record that an outcome answers. The outcome of a rule that only archives has none.
	Intent *int64 `json:"intent,omitempty"`
	// Items is what an intent means to act on, or what a hold matched.
	Items   *retention.Tally `json:"items,omitempty"`
	Done    *retention.Tally `json:"done,omitempty"`
	Failed  *retention.Tally `json:"failed,omitempty"`
	Skipped *retention.Tally `json:"skipped,omitempty"`
	// Oldest and Newest are the earliest and the latest time of the items that an outcome saw deleted or unlinked.
	Oldest time.Time `json:"oldest,omitzero"`
	Newest time.Time `json:"newest,omitzero"`
	// Settled marks an outcome that a later run found by looking.
	Settled bool `json:"settled,omitempty"`
	// Digest commits to the record's item list. An outcome has one only when some, but not all, were done.
	Digest string `json:"digest,omitempty"`

	// Gaps are what was lost before a segment could take it.
	Gaps []retention.Gap `json:"gaps,omitempty"`
	// Repeats is set in a record of the type Repeat.
	Repeats *Repeats `json:"repeats,omitempty"`

	// Hold has no pins, and its Match is what Salt.Pattern gives.
	Hold *retention.Hold `json:"hold,omitempty"`
	// Row is the rest of what the hold's row must say from this record on.
	Row      *Row      `json:"row,omitempty"`
	Handover *Handover `json:"handover,omitempty"`

	Reason string            `json:"reason,omitempty"`
	Facts  map[string]string `json:"facts,omitempty"`
}

// Line is the record's rule without the name that its store had then.
func (r Record) Line() string { return strings.TrimPrefix(r.Rule, r.Store+"/") }
