package sweep

import (
	"fmt"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
)

// Terms has the waits that follow a delete, for a rule's longest chains. It is empty where a delete surely frees the bytes.
func (v Versioning) Terms(q retention.Question) []retention.Term {
	return v.TermsAtAge(q, retention.Duration{})
}

// TermsAtAge is Terms for a file that has at least this age when it is deleted. A lock runs from when the file was written.
func (v Versioning) TermsAtAge(q retention.Question, age retention.Duration) []retention.Term {
	terms := v.versionTerms(q)
	lockLeft := v.locking.value.Default - age.AtLeast()
	if len(terms) > 0 {
		lockLeft -= terms[0].Length.AtLeast()
	}
	switch {
	case v.locking.err != nil:
		terms = append(terms, q.Unknown("keeptil cannot tell whether bucket "+v.Bucket+" locks its files", ""))
	case lockLeft > 0:
		what := fmt.Sprintf("the rest of the %s for which bucket %s locks each file", retention.Span(v.locking.value.Default), v.Bucket)
		terms = append(terms, q.Wait(what, "", retention.Span(lockLeft)))
	}
	switch {
	case v.softDelete.err != nil:
		terms = append(terms, q.Unknown("keeptil cannot tell whether bucket "+v.Bucket+" has soft delete", ""))
	case v.softDelete.value > 0:
		terms = append(terms, q.Wait("soft delete in bucket "+v.Bucket, "", retention.Span(v.softDelete.value)))
	}
	return terms
}

// versionTerms is the wait for keeptil or for the bucket's own rule, whichever removes an old version sooner.
func (v Versioning) versionTerms(q retention.Question) []retention.Term {
	if !v.mayBeOn() {
		return nil
	}
	rule, hasRule := v.versionsRule()
	byRule := rule.NoncurrentAfter + lifecycleDelay
	switch {
	case v.OlderThan != nil && (!hasRule || q.Interval > 0 && v.OlderThan.AtMost()+q.Interval < byRule):
		return []retention.Term{q.Wait("as an old version in bucket "+v.Bucket, v.Setting, *v.OlderThan), q.NextRun("deletes the old version")}
	case hasRule:
		return []retention.Term{q.Wait(v.describe(rule)+", and the day that it can take", "", retention.Span(byRule))}
	case v.Err != nil:
		return []retention.Term{q.Unknown("keeptil cannot tell whether bucket "+v.Bucket+" keeps versions of deleted files", v.Setting)}
	case v.mayRemoveVersions():
		return []retention.Term{q.Unknown("bucket "+v.Bucket+" is versioned, and keeptil cannot tell whether a lifecycle rule removes all old versions", v.Setting)}
	}
	return []retention.Term{q.Endless("bucket "+v.Bucket+" is versioned, and nothing removes its old versions", v.Setting)}
}

func (v Versioning) describe(rule blob.LifecycleRule) string {
	return fmt.Sprintf("lifecycle rule %q of bucket %s", rule.Name, v.Bucket)
}

// Assumptions are what the terms take for granted.
func (v Versioning) Assumptions() (assumptions []string) {
	_, hasRule := v.versionsRule()
	if hasRule && v.mayBeOn() {
		assumptions = append(assumptions, "bucket "+v.Bucket+" carries out its lifecycle rules within a day")
	}
	if v.locking.value.IsEnabled {
		assumptions = append(assumptions, "no file in bucket "+v.Bucket+" gets a longer lock than the bucket's default")
	}
	return assumptions
}

// PolicyTerms is Terms as far as the policy alone tells. Whoever sets a window for old versions has a bucket that keeps them.
func PolicyTerms(q retention.Question, options blob.Options) []retention.Term {
	olderThan := options.Versions.OlderThan
	if olderThan == nil {
		return nil
	}
	return []retention.Term{q.Wait("as an old version", versionsSetting, *olderThan), q.NextRun("deletes the old version")}
}

// Longer picks the worse of two buckets' terms.
func Longer(these, those []retention.Term) []retention.Term {
	for _, open := range []retention.Openness{retention.Endless, retention.Unknown} {
		for _, terms := range [][]retention.Term{these, those} {
			if slices.ContainsFunc(terms, func(term retention.Term) bool { return term.Open == open }) {
				return terms
			}
		}
	}
	if sumOf(those) > sumOf(these) {
		return those
	}
	return these
}

func sumOf(terms []retention.Term) (sum time.Duration) {
	for _, term := range terms {
		sum += term.Length.AtMost()
	}
	return sum
}
