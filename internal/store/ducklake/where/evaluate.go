package where

import (
	"database/sql"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/store/ducklake/scalar"
)

// Test is a condition on one table.
type Test struct {
	// Columns are those that it reads.
	Columns catalog.Columns
	root    evaluator
}

// truth is SQL's, in which a comparison with a null is neither true nor false.
type truth int

const (
	no truth = iota
	maybe
	yes
)

func truthOf(is bool) truth {
	if is {
		return yes
	}
	return no
}

type evaluator func(values []sql.NullString) (truth, error)

// Bind finds the columns among those of one snapshot, and fits each constant to its column's type. A nil condition holds for every row.
func (c *Condition) Bind(columns catalog.Columns) (t Test, err error) {
	root := &node{operator: and}
	if c != nil {
		root = c.root
	}
	t.root, err = t.bind(root, columns)
	return t, err
}

// Holds takes the values of the test's Columns.
func (t Test) Holds(values []sql.NullString) (bool, error) {
	result, err := t.root(values)
	return result == yes, err
}

func (t *Test) bind(n *node, columns catalog.Columns) (evaluator, error) {
	if n.column != "" {
		return t.bindColumn(n, columns)
	}
	var operands []evaluator
	for _, operand := range n.operands {
		bound, err := t.bind(operand, columns)
		if err != nil {
			return nil, err
		}
		operands = append(operands, bound)
	}
	return func(values []sql.NullString) (truth, error) {
		least, greatest := yes, no
		for _, operand := range operands {
			result, err := operand(values)
			if err != nil {
				return no, err
			}
			least, greatest = min(least, result), max(greatest, result)
		}
		switch n.operator {
		case and:
			return least, nil
		case or:
			return greatest, nil
		}
		return yes - least, nil
	}, nil
}

func (t *Test) bindColumn(n *node, columns catalog.Columns) (evaluator, error) {
	column, err := columns.Find(n.column)
	if err != nil {
		return nil, err
	}
	class := scalar.ClassOf(column.Type)
	if class == scalar.Unordered || class == scalar.Spelt && column.Type != "uuid" {
		return nil, fmt.Errorf("column %q has the type %s, which a condition cannot test", column.Name, column.Type)
	}
	if !slices.Contains(t.Columns, column) {
		t.Columns = append(t.Columns, column)
	}
	at := slices.Index(t.Columns, column)
	if n.operator == isNull {
		return func(values []sql.NullString) (truth, error) { return truthOf(!values[at].Valid), nil }, nil
	}
	matches, err := matcher(n, column)
	return func(values []sql.NullString) (truth, error) {
		if !values[at].Valid {
			return maybe, nil
		}
		value, ok := scalar.Parse(column.Type, values[at].String)
		if !ok {
			return no, fmt.Errorf("column %q has a value that keeptil cannot read as a %s", column.Name, column.Type)
		}
		return truthOf(matches(value)), nil
	}, err
}

func matcher(n *node, column catalog.Column) (func(scalar.Value) bool, error) {
	constant, fits := n.literal.as(column.Type)
	if !fits || n.operator == like && scalar.ClassOf(column.Type) != scalar.Text {
		return nil, fmt.Errorf("column %q has the type %s, and cannot be tested by %s %s", column.Name, column.Type, n.operator, n.literal.text)
	}
	if n.operator == like {
		pattern, err := regexp.Compile("(?s)^" + strings.NewReplacer("%", ".*", "_", ".").Replace(regexp.QuoteMeta(constant.Text)) + "$")
		return func(value scalar.Value) bool { return pattern.MatchString(value.Text) }, err
	}
	isUnequal := n.operator == "!="
	// By whether the value is less, equal or greater.
	results := [3]bool{isUnequal || strings.Contains(n.operator, "<"), !isUnequal && strings.Contains(n.operator, "="), isUnequal || strings.Contains(n.operator, ">")}
	return func(value scalar.Value) bool { return results[1+scalar.Compare(value, constant)] }, nil
}

// as refuses each cast whose result could surprise.
func (l literal) as(lakeType string) (_ scalar.Value, fits bool) {
	class := scalar.ClassOf(lakeType)
	switch {
	case l.kind == aNumber && class != scalar.Exact && class != scalar.Float,
		l.kind == aBoolean && class != scalar.Boolean,
		l.kind == aTime && class != scalar.Time,
		l.kind == aString && (class == scalar.Exact || class == scalar.Float || class == scalar.Boolean):
		return scalar.Value{}, false
	case lakeType == "uuid":
		id, err := uuid.Parse(l.text)
		value, _ := scalar.Parse(lakeType, id.String())
		return value, err == nil
	}
	value, fits := scalar.Parse(lakeType, l.text)
	return value, fits && (lakeType != "date" || value.Time.Equal(value.Time.Truncate(retention.Day)))
}
