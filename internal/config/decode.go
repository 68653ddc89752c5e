package config

import (
	"encoding"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
)

// Decode fills a struct from the section, and reports every problem on the way.
//
// Keys are the fields' json names, and `policy:"required"` makes one compulsory. A key that is left out keeps
// the value that into already has; use a pointer to tell "left out" from zero. A value can be text, a bool, a
// whole number (never negative), a TextUnmarshaler, a struct, a map, a list (a single value counts as a list
// of one), or a *Node, which is taken as it is. No value may be empty, so a blank never selects everything.
//
// A longer Duration must never delete more. `policy:"window"` says the same of a larger number.
func Decode[T any](s *Section, into *T) {
	if s.OnDecode != nil {
		s.OnDecode(s.path, reflect.TypeFor[T]())
	}
	s.decode(s.node, "", reflect.ValueOf(into).Elem())
}

// ReportUnset reports the unset variables inside a *Node that a kind took as it is and reads by itself.
func (s *Section) ReportUnset(path string, n *Node) {
	for _, name := range n.Unset {
		s.faulty[path] = true
		s.Unset = append(s.Unset, s.problem(n.Position, path, "${"+name+"} is not set"))
	}
	for _, child := range n.Children {
		s.ReportUnset(path, child)
	}
}

func (s *Section) decode(n *Node, path string, v reflect.Value) {
	if v.Type() == reflect.TypeFor[*Node]() {
		v.Set(reflect.ValueOf(n))
		return
	}
	want := shapeOf(v.Type())
	switch {
	case len(n.Unset) > 0:
		s.ReportUnset(path, n)
	case n.Shape == Empty || n.Shape == Scalar && strings.TrimSpace(n.Text) == "" || n.Shape == List && len(n.Children) == 0:
		s.fail(n.start(), path, emptyMessage(n, v.Type()))
	case n.Shape == Scalar && want == List && shapeOf(v.Type().Elem()) == Scalar:
		s.decode(&Node{Position: n.Position, Shape: List, Children: []*Node{n}}, path, v)
	case n.Shape != want:
		s.fail(n.Position, path, fmt.Sprintf("wrong type: expected %s, found %s", want, n.Shape))
	case v.Kind() == reflect.Pointer:
		if v.IsNil() {
			v.Set(reflect.New(v.Type().Elem()))
		}
		s.decode(n, path, v.Elem())
	case want == Scalar:
		s.decodeScalar(n, path, v)
	case want == List:
		v.Set(reflect.MakeSlice(v.Type(), len(n.Children), len(n.Children)))
		for i, child := range n.Children {
			s.decode(child, joinPath(path, strconv.Itoa(i)), v.Index(i))
		}
	case v.Kind() == reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		for _, child := range n.Children {
			value := reflect.New(v.Type().Elem()).Elem()
			s.decode(child, joinPath(path, child.Key), value)
			v.SetMapIndex(reflect.ValueOf(child.Key).Convert(v.Type().Key()), value)
		}
	default:
		s.decodeStruct(n, path, v)
	}
}

func shapeOf(t reflect.Type) Shape {
	switch {
	case reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]()):
		return Scalar
	case t.Kind() == reflect.Pointer:
		return shapeOf(t.Elem())
	case t.Kind() == reflect.Slice:
		return List
	case t.Kind() == reflect.Struct || t.Kind() == reflect.Map:
		return Mapping
	}
	return Scalar
}

func emptyMessage(n *Node, t reflect.Type) string {
	message := "is empty"
	if len(n.Variables) > 0 {
		message += " (from ${" + strings.Join(n.Variables, "}, ${") + "})"
	}
	switch {
	case t == reflect.TypeFor[retention.Glob]() || t == reflect.TypeFor[retention.Globs]() || t == reflect.TypeFor[retention.Prefix]():
		return message + `; everything must be spelled "*"`
	case shapeOf(t) == Mapping:
		return message + "; give it keys, write {} for its defaults, or remove it"
	}
	return message + "; give it a value or remove it"
}

func (s *Section) decodeStruct(n *Node, path string, v reflect.Value) {
	fields := map[string]reflect.StructField{}
	for _, field := range reflect.VisibleFields(v.Type()) {
		if key, _, _ := strings.Cut(field.Tag.Get("json"), ","); key != "" && key != "-" {
			fields[key] = field
		}
	}
	if len(n.Children) == 0 {
		s.Settings[path] = "{}"
	}
	known := slices.Sorted(maps.Keys(fields))
	for _, child := range n.Children {
		if field, ok := fields[child.Key]; ok {
			s.decode(child, joinPath(path, child.Key), v.FieldByIndex(field.Index))
			if field.Tag.Get("policy") == "window" {
				s.Windows[joinPath(path, child.Key)] = true
			}
		} else {
			s.failUnknown(child, path, known)
		}
	}
	for _, key := range known {
		if fields[key].Tag.Get("policy") == "required" && n.Child(key) == nil {
			s.fail(n.start(), joinPath(path, key), "is required")
		}
	}
}

func (s *Section) failUnknown(child *Node, path string, known []string) {
	// In {password:hunter2} the missing space makes the value part of the key, and it may be a secret.
	if key, _, joined := strings.Cut(child.Key, ":"); joined {
		s.fail(child.KeyPosition, joinPath(path, key), "needs a space after its colon")
		return
	}
	if path == "" {
		known = slices.Concat(known, s.shared)
	}
	s.fail(child.KeyPosition, joinPath(path, child.Key), fmt.Sprintf("unknown key %q%s", child.Key, retention.Suggest(child.Key, known)))
}

func (s *Section) decodeScalar(n *Node, path string, v reflect.Value) {
	if err := setScalar(v, n.Text); err != nil {
		message := err.Error()
		if len(n.Variables) > 0 { // a variable put in the wrong place may hold a secret
			message = strings.ReplaceAll(message, strconv.Quote(n.Text), "the value of ${"+strings.Join(n.Variables, "}, ${")+"}")
		}
		s.fail(n.Position, path, message)
		return
	}
	if sensitive, ok := reflect.TypeAssert[Sensitive](v); ok {
		s.Secrets = append(s.Secrets, sensitive.Secrets()...)
		n.Sensitive = true
	}
	if v.Type().Implements(reflect.TypeFor[interface{ Covers(retention.Duration) bool }]()) {
		s.Windows[path] = true
	}
	s.Settings[path] = fmt.Sprint(v.Interface())
}

var wholeNumber = regexp.MustCompile(`^\+?\d+(_\d+)*$`)

func setScalar(v reflect.Value, text string) error {
	if u, ok := reflect.TypeAssert[encoding.TextUnmarshaler](v.Addr()); ok {
		return u.UnmarshalText([]byte(text))
	}
	word := strings.ToLower(strings.TrimSpace(text))
	switch {
	case v.Kind() == reflect.String:
		v.SetString(text)
	case v.Kind() == reflect.Bool:
		yes := slices.Contains([]string{"true", "yes", "on"}, word)
		if !yes && !slices.Contains([]string{"false", "no", "off"}, word) {
			return fmt.Errorf("wrong type: expected true or false, found %q", text)
		}
		v.SetBool(yes)
	case v.CanInt():
		n, err := strconv.ParseInt(strings.ReplaceAll(word, "_", ""), 10, v.Type().Bits())
		if err != nil || !wholeNumber.MatchString(word) {
			return fmt.Errorf("wrong type: expected a whole number from 0 up, such as 10 or 10_000, found %q", text)
		}
		v.SetInt(n)
	default:
		return errors.New("keeptil cannot read a " + v.Type().String())
	}
	return nil
}
