// Package jobs cuts a run into tasks for other processes, and does those tasks.
//
// The process that began the run keeps its leases, limits and report. It gives out a job for each store's scan, and for each
// stage. A job is a tree of tasks. What they are to do, and what came of it, are files in a scratch space: the queue sees only numbers.
package jobs

import (
	"context"
	"encoding/json"
	"time"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
)

// Queue has tasks done in other processes, each of which calls Work.
type Queue interface {
	// Run returns once the job's tasks, and all that those led to, are done, or one said to stop.
	// A task that ends with an error is tried again. It need not wait for tasks after ctx has ended.
	Run(ctx context.Context, job Job) error
}

// Workers implements engine.Workers on a queue.
type Workers struct{ Queue Queue }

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

// spec is what all of a job's tasks know.
type spec struct {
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
	// Erasing names the only requests that a task may erase for.
	Erasing []string `json:"erasing,omitempty"`
	// Stage is the one to apply; empty for a scan.
	Stage string `json:"stage,omitempty"`
	// Since is the run's first audit record.
	Since       int64        `json:"since,omitempty"`
	BlockAll    string       `json:"block_all,omitempty"`
	Assignments []assignment `json:"assignments"`
}

const specFormat = 3

type verb string

const (
	scanWhole  verb = "scan"
	scanPart   verb = "scan part"
	applyWhole verb = "apply"
	applyShare verb = "apply share"
	prepare    verb = "prepare"
	finish     verb = "finish"
)

// assignment is what one task is to do.
type assignment struct {
	Verb verb           `json:"verb"`
	Part retention.Part `json:"part,omitzero"`
	// Batches are in the scratch space, and Share is their place among the stage's.
	Batches string `json:"batches,omitempty"`
	Share   int    `json:"share,omitempty"`
	// Then wait for Scope to be prepared.
	Scope    string          `json:"scope,omitempty"`
	Then     []assignment    `json:"then,omitempty"`
	Prepared json.RawMessage `json:"prepared,omitempty"`
	Done     retention.Tally `json:"done,omitzero"`
}

// result is what came of a task.
type result struct {
	Report engine.StoreReport   `json:"report"`
	Rules  []*engine.RuleReport `json:"rules"`
	// Error ended the task, and ends the job. Cut is set instead when the job's end ended the task.
	Error string `json:"error,omitempty"`
	Cut   bool   `json:"cut,omitempty"`
	// Behind is set when something due was left undone.
	Behind bool `json:"behind,omitempty"`
	// Scanned has each stage's batches in the scratch space.
	Scanned map[string]string `json:"scanned,omitempty"`
	Next    []assignment      `json:"next,omitempty"`
}

func (r *result) next() Next { return Next{Tasks: len(r.Next), Stop: r.Error != "" || r.Cut} }

// The facts by which the audit log tells a worker's records.
const (
	taskFact   = "task"
	workerFact = "worker"
)
