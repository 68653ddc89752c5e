// Package style has the checks of the source that no linter makes.
package style

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"
)

// isPlainHeader accepts `err := f()`, and a lookup with several results, such as `value, ok := m[key]`.
func isPlainHeader(header ast.Stmt) bool {
	assignment, ok := header.(*ast.AssignStmt)
	if !ok || assignment.Tok != token.DEFINE || len(assignment.Rhs) != 1 {
		return false
	}
	if len(assignment.Lhs) > 1 {
		return true
	}
	name, ok := assignment.Lhs[0].(*ast.Ident)
	return ok && (name.Name == "err" || strings.HasSuffix(name.Name, "Err"))
}

// hiddenStatements returns the lines of a file that have any other statement in the header of an if.
// If source is nil, the file is read from its path.
func hiddenStatements(path string, source any) ([]int, error) {
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, path, source, parser.SkipObjectResolution)
	if err != nil {
		return nil, err
	}
	var lines []int
	for node := range ast.Preorder(file) {
		statement, ok := node.(*ast.IfStmt)
		if ok && statement.Init != nil && !isPlainHeader(statement.Init) {
			lines = append(lines, files.Position(statement.Pos()).Line)
		}
	}
	return lines, nil
}

// A reader takes `if` for a question, and overlooks what it changes.
func TestNoStatementHidesInAnIfHeader(t *testing.T) {
	for _, root := range []string{"../../../cmd", "../../../internal"} {
		err := filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
			if err != nil || filepath.Ext(path) != ".go" {
				return err
			}
			lines, err := hiddenStatements(path, nil)
			for _, line := range lines {
				t.Errorf("%s:%d: give the statement before the semicolon a line of its own", strings.TrimPrefix(path, "../../../"), line)
			}
			return err
		})
		if err != nil {
			t.Error(err)
		}
	}
}

func TestWhichHeadersArePlain(t *testing.T) {
	for header, plain := range map[string]bool{
		"err := f()": true, "closeErr := f()": true, "v, ok := m[k]": true, "v, err := f()": true,
		"err = f()": false, "n := len(x)": false, "n += 1": false, "n++": false, "f()": false, "a, b := f(), g()": false,
	} {
		lines, err := hiddenStatements("sample.go", "package p; func _() { if "+header+"; true {} }")
		if err != nil || (len(lines) == 0) != plain {
			t.Errorf("%q is reported on the lines %v (%v)", header, lines, err)
		}
	}
}
