package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Position is a place in the policy file, counted from 1.
type Position struct {
	Line   int `json:"line"`
	Column int `json:"column"`
}

// Problem is one thing wrong with the policy.
type Problem struct {
	File string `json:"file"`
	Position
	// Key is the path of the offending key, such as stores.warehouse.catalog.
	Key     string `json:"key,omitempty"`
	Message string `json:"message"`
}

func (p Problem) String() string {
	where := fmt.Sprintf("%s:%d:%d: ", p.File, p.Line, p.Column)
	if p.Key != "" {
		where += p.Key + ": "
	}
	return where + p.Message
}

// Problems is the error for a bad policy: everything wrong with it, at once.
type Problems []Problem

// Sorted returns the problems in the file's order, each once.
func (ps Problems) Sorted() Problems {
	return slices.Compact(slices.SortedFunc(slices.Values(ps), func(a, b Problem) int {
		return cmp.Or(a.Line-b.Line, a.Column-b.Column, strings.Compare(a.Key, b.Key), strings.Compare(a.Message, b.Message))
	}))
}

func (ps Problems) Error() string {
	lines := make([]string, len(ps))
	for i, p := range ps {
		lines[i] = p.String()
	}
	return strings.Join(lines, "\n")
}
