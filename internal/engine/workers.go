package engine

import (
	"context"
	"encoding/json"
	"maps"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
)

// Workers have a run's scans and batches done in other processes, each of which calls Work.
//
// The process that began the run keeps its leases, limits and report. It gives out a job for each store's scan, and for each
// stage. A job is a tree of tasks. What they are to do, and what came of it, are files on the shelf: Workers see only numbers.
type Workers interface {
	// Run returns once the job's tasks, and all that those led to, are done, or one said to stop.
	// A task that ends with an error is tried again. It need not wait for tasks after ctx has ended.
	Run(ctx context.Context, job Job) error
}

// Job is some tasks, numbered from 0.
type Job struct {
	ID string
	// Title is for people, and names only the run, the store and the stage.
	Title string
	Tasks int
}

// Task is one try at one task.
type Task struct {
	Job string `json:"job"`
	// Path has the numbers of the tasks that led to it, and then its own.
	Path []int `json:"path"`
	// Again is set when an earlier try may have got some way.
	Again bool `json:"-"`
}

// Next is what a task leads to.
type Next struct {
	Tasks int  `json:"tasks,omitempty"`
	Stop  bool `json:"stop,omitempty"`
}

// order is what all of a job's tasks know.
type order struct {
	Format int `json:"keeptil_job"`
	// Claim is in force for as long as the job may start batches.
	Claim      state.Claim       `json:"claim"`
	Run        string            `json:"run"`
	Actor      string            `json:"actor"`
	PolicyHash string            `json:"policy_hash"`
	Store      string            `json:"store"`
	Identity   string            `json:"identity"`
	Settings   map[string]string `json:"settings"`
	Now        time.Time         `json:"now"`
	// Stage is the one to apply; empty for a scan.
	Stage string `json:"stage,omitempty"`
	// Since is the run's first audit record.
	Since    int64   `json:"since,omitempty"`
	BlockAll string  `json:"block_all,omitempty"`
	Chores   []chore `json:"chores"`
}

const orderFormat = 1

type verb string

const (
	scanWhole  verb = "scan"
	scanPart   verb = "scan part"
	applyWhole verb = "apply"
	applyShare verb = "apply share"
	prepare    verb = "prepare"
	finish     verb = "finish"
)

// chore is what one task is to do.
type chore struct {
	Verb verb           `json:"verb"`
	Part retention.Part `json:"part,omitzero"`
	// Batches are on the shelf, and Share is their place among the stage's.
	Batches string `json:"batches,omitempty"`
	Share   int    `json:"share,omitempty"`
	// Then wait for Scope to be prepared.
	Scope    string          `json:"scope,omitempty"`
	Then     []chore         `json:"then,omitempty"`
	Prepared json.RawMessage `json:"prepared,omitempty"`
	Done     retention.Tally `json:"done,omitzero"`
}

// result is what came of a task.
type result struct {
	Report StoreReport   `json:"report"`
	Rules  []*RuleReport `json:"rules"`
	// Error ended the task, and ends the job. Cut is set instead when the job's end ended the task.
	Error string `json:"error,omitempty"`
	Cut   bool   `json:"cut,omitempty"`
	// Behind is set when something due was left undone.
	Behind bool `json:"behind,omitempty"`
	// Scanned has each stage's batches on the shelf.
	Scanned map[string]string `json:"scanned,omitempty"`
	Next    []chore           `json:"next,omitempty"`
}

func (r *result) next() Next { return Next{Tasks: len(r.Next), Stop: r.Error != "" || r.Cut} }

// The facts by which the audit log tells a worker's records.
const (
	taskFact   = "task"
	workerFact = "worker"
)

// tagged adds the session's task, if it is one, to a record's facts.
func (s *session) tagged(facts map[string]string) map[string]string {
	if s.tags == nil {
		return facts
	}
	all := maps.Clone(s.tags)
	maps.Copy(all, facts)
	return all
}
