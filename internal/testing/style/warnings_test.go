package style

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

const longestWarning = 220

var sentenceEnd = regexp.MustCompile(`\.( |$)`)

// isPlainWarning accepts a sentence of what will happen, and one of what to do. A verb at the end may bring either with it.
func isPlainWarning(format string) bool {
	sentences := len(sentenceEnd.FindAllString(format, -1))
	isWhole := sentences == 2 && strings.HasSuffix(format, ".") || sentences < 2 && strings.HasSuffix(format, "%s")
	return isWhole && len(format) <= longestWarning && !strings.Contains(format, ";")
}

// literalText joins a sum of string literals.
func literalText(expression ast.Expr) (text string, isLiteral bool) {
	if sum, isSum := expression.(*ast.BinaryExpr); isSum {
		left, isLeftLiteral := literalText(sum.X)
		right, isRightLiteral := literalText(sum.Y)
		return left + right, isLeftLiteral && isRightLiteral
	}
	literal, isLiteral := expression.(*ast.BasicLit)
	if !isLiteral {
		return "", false
	}
	text, err := strconv.Unquote(literal.Value)
	return text, err == nil
}

func TestAWarningSaysWhatWillHappenAndWhatToDo(t *testing.T) {
	checked := 0
	err := filepath.WalkDir("../../../internal", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ".go" || strings.HasSuffix(path, "_test.go") {
			return err
		}
		files := token.NewFileSet()
		file, err := parser.ParseFile(files, path, nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		for node := range ast.Preorder(file) {
			call, isCall := node.(*ast.CallExpr)
			if !isCall || len(call.Args) < 2 {
				continue
			}
			method, isMethod := call.Fun.(*ast.SelectorExpr)
			format, isLiteral := literalText(call.Args[1])
			if !isMethod || method.Sel.Name != "Warnf" || !isLiteral {
				continue
			}
			checked++
			if !isPlainWarning(format) {
				t.Errorf("%s: write two short sentences in place of %q", files.Position(call.Pos()), format)
			}
		}
		return nil
	})
	if err != nil || checked == 0 {
		t.Errorf("%d warnings were checked (%v)", checked, err)
	}
}
