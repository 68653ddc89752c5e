package engine

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
)

// A plan file is JSON Lines: a header, the batches, a summary, and the SHA-256 of all before it.
const planFormat = 1

type planHeader struct {
	Format int       `json:"keeptil_plan"`
	ID     string    `json:"id"`
	Now    time.Time `json:"now"`
	AsOf   bool      `json:"as_of"`
}

type planSummary struct {
	Stores []*StorePlan `json:"stores"`
}

type planSeal struct {
	SHA256 string `json:"sha256"`
}

// StorePlan is one store's part of a plan.
type StorePlan struct {
	Report   *StoreReport      `json:"report"`
	Settings map[string]string `json:"settings"`
	Rules    []*RuleReport     `json:"rules"`
	// Stages says where each stage's batches lie in the file.
	Stages map[string]Extent `json:"stages"`
	// Terms is the digest of all in the policy that bears on the store.
	Terms string `json:"terms,omitempty"`

	// unscanned is the error of a scan that failed part-way. The plan then has only the stages that save data.
	unscanned error
	// declared are the store's rules as it gave them, by the names in Rules. A plan that was read from a file has none.
	declared map[string]retention.Rule
	// logSize is how many audit records there were before the scan. It is nil unless the run that scanned is applying the plan.
	logSize *int64
}

// Extent is a range of bytes in a Spool.
type Extent struct {
	Start int64 `json:"start"`
	End   int64 `json:"end"`
}

// Plan is a value that can be shown, saved and applied. Its batches stay on disk.
type Plan struct {
	planHeader
	planSummary
	spool *Spool
	// request is empty for a plan that was read from a file.
	request PlanRequest
}

func (p *Plan) seal() error {
	encoder := json.NewEncoder(p.spool)
	if err := encoder.Encode(p.planSummary); err != nil {
		return err
	}
	return encoder.Encode(planSeal{p.spool.Digest()})
}

// Close frees the plan's disk space.
func (p *Plan) Close() error { return p.spool.Close() }

// Save writes the plan to a file that only its owner can read.
func (p *Plan) Save(path string) error {
	if err := state.WritePrivate(path, p.spool.Content()); err != nil {
		return fmt.Errorf("save the plan: %w", err)
	}
	return nil
}

// OpenPlan reads a saved plan, and checks that it is whole.
func OpenPlan(path string) (*Plan, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, retention.Usagef("read the plan: %w", err)
	}
	return readPlan(file, path)
}

func readPlan(file *os.File, name string) (*Plan, error) {
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return nil, errors.Join(retention.Usagef("read the plan: %w", err), file.Close())
	}
	plan := &Plan{spool: &Spool{file: file}}
	if err := plan.read(); err != nil {
		return nil, errors.Join(retention.Usagef("%s: %w", name, err), file.Close())
	}
	return plan, nil
}

func (p *Plan) read() error {
	lines := bufio.NewReader(p.spool.file)
	// A header is short, so some huge other file is refused without being read.
	start, _ := lines.Peek(1024)
	header, _, _ := bytes.Cut(start, []byte("\n"))
	if json.Unmarshal(header, &p.planHeader) != nil || p.Format == 0 {
		return errors.New("this is not a plan that `keeptil plan --out` wrote")
	}
	if p.Format > planFormat {
		return fmt.Errorf("this plan has format %d, newer than the %d that this keeptil knows", p.Format, planFormat)
	}
	sum := sha256.New()
	var summary, last []byte
	for {
		line, err := lines.ReadBytes('\n')
		if len(line) > 0 {
			sum.Write(last)
			summary = last
			last = line
			p.spool.size += int64(len(line))
		}
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return err
		}
	}
	var seal planSeal
	if json.Unmarshal(last, &seal) != nil || seal.SHA256 != hex.EncodeToString(sum.Sum(nil)) {
		return errors.New("this plan was cut short or changed after it was saved; make a new one")
	}
	if err := json.Unmarshal(summary, &p.planSummary); err != nil {
		return err
	}
	if slices.ContainsFunc(p.Stores, func(s *StorePlan) bool { return s == nil || s.Report == nil || slices.Contains(s.Rules, nil) }) {
		return errors.New("this plan's summary is incomplete; make a new one")
	}
	return nil
}

// Report returns the plan's counts.
func (p *Plan) Report() *Report {
	report := &Report{Plan: p.ID, Now: p.Now, AsOf: p.AsOf, Stores: []*StoreReport{}, Rules: []*RuleReport{}}
	for _, store := range p.Stores {
		report.Stores = append(report.Stores, store.Report)
		report.Rules = append(report.Rules, store.Rules...)
	}
	report.Totals = TotalsOf(report.Rules)
	return report
}

// Entry is one item of a plan.
type Entry struct {
	Rule  *RuleReport
	Scope string
	retention.Item
}

// Each visits the plan's items in the order in which apply would take them.
func (p *Plan) Each(visit func(Entry) error) error {
	for _, store := range p.Stores {
		if err := p.eachOf(store, visit); err != nil {
			return err
		}
	}
	return nil
}

func (p *Plan) eachOf(store *StorePlan, visit func(Entry) error) error {
	return p.EachBatch(store, func(rule *RuleReport, batch retention.Batch) error {
		for _, item := range batch.Items {
			if err := visit(Entry{Rule: rule, Scope: batch.Scope, Item: item}); err != nil {
				return err
			}
		}
		return nil
	})
}

// EachBatch visits one store's batches in their order.
func (p *Plan) EachBatch(store *StorePlan, visit func(*RuleReport, retention.Batch) error) error {
	stage := ""
	for _, first := range store.Rules {
		if first.Stage == stage {
			continue
		}
		stage = first.Stage
		for batch, err := range p.spool.Batches(store.Stages[stage]) {
			if err != nil {
				return err
			}
			rule, err := store.rule(stage, batch.Rule)
			if err != nil {
				return err
			}
			if err := visit(rule, batch); err != nil {
				return err
			}
		}
	}
	return nil
}

// AddRules gives each of a stage's rules its line in the report.
func (s *StorePlan) AddRules(stage retention.StageInfo) {
	if s.declared == nil {
		s.declared = map[string]retention.Rule{}
	}
	for _, rule := range stage.Rules {
		s.declared[retention.RuleName(s.Report.Name, rule.Name)] = rule
		s.Rules = append(s.Rules, &RuleReport{
			Store: s.Report.Name, Stage: stage.Name, Rule: retention.RuleName(s.Report.Name, rule.Name), Action: rule.Action, Summary: rule.Summary,
		})
	}
}

func (s *StorePlan) rule(stage, name string) (*RuleReport, error) {
	for _, rule := range s.Rules {
		if rule.Stage == stage && rule.Rule == retention.RuleName(s.Report.Name, name) {
			return rule, nil
		}
	}
	return nil, fmt.Errorf("a batch names the unknown rule %q", name)
}

// DueIn counts the items that are due in one stage.
func (s *StorePlan) DueIn(stage string) (due int64) {
	for _, rule := range s.Rules {
		if rule.Stage == stage {
			due += rule.Due.Items
		}
	}
	return due
}
