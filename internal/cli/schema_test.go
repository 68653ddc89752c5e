package cli

import (
	"encoding"
	"encoding/json"
	"flag"
	"maps"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v4"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/testing/folder"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

const schemaFile = "../../keeptil.schema.json"

// shortLists finds the lists of words, which read better on one line.
var shortLists = regexp.MustCompile(`\[[^][{}]*\]`)

var writeSchema = flag.Bool("write-schema", false, "write "+schemaFile+" from the code")

type schema struct {
	Schema     string             `json:"$schema,omitempty"`
	Title      string             `json:"title,omitempty"`
	Type       []string           `json:"type,omitempty"`
	Enum       []string           `json:"enum,omitempty"`
	Examples   []string           `json:"examples,omitempty"`
	Required   []string           `json:"required,omitempty"`
	Properties map[string]*schema `json:"properties,omitempty"`
	Patterns   map[string]*schema `json:"patternProperties,omitempty"`
	Others     *bool              `json:"additionalProperties,omitempty"`
	Items      *schema            `json:"items,omitempty"`
	If         *schema            `json:"if,omitempty"`
	Then       *schema            `json:"then,omitempty"`
	AllOf      []*schema          `json:"allOf,omitempty"`
}

// schemaOf follows config.Decode. Any single value may be text, since it may be quoted or a ${VARIABLE}.
func schemaOf(t reflect.Type) *schema {
	if t == reflect.TypeFor[*config.Node]() {
		return &schema{}
	}
	if parser, parses := reflect.TypeAssert[encoding.TextUnmarshaler](reflect.New(t)); parses {
		s := &schema{Type: []string{"string", "number", "boolean"}}
		if t == reflect.TypeFor[retention.Duration]() {
			s.Type, s.Examples = []string{"string"}, []string{"30d", "6mo", "1y"}
		} else if err := parser.UnmarshalText([]byte("?")); err != nil && strings.Contains(err.Error(), "is not one of ") {
			s.Examples = strings.Split(strings.SplitAfter(err.Error(), "is not one of ")[1], ", ")
		}
		return s
	}
	switch t.Kind() {
	case reflect.Pointer:
		return schemaOf(t.Elem())
	case reflect.Slice: // a single value counts as a list of one
		item := schemaOf(t.Elem())
		return &schema{Type: append([]string{"array"}, slices.DeleteFunc(slices.Clone(item.Type), func(t string) bool { return t == "object" })...), Items: item}
	case reflect.Map:
		return mapOf(schemaOf(t.Elem()))
	case reflect.Struct:
		return objectOf(t)
	case reflect.Bool:
		return &schema{Type: []string{"boolean", "string"}}
	}
	return &schema{Type: []string{"string", "number"}}
}

func mapOf(value *schema) *schema {
	return &schema{Type: []string{"object"}, Patterns: map[string]*schema{"": value}}
}

func objectOf(types ...reflect.Type) *schema {
	s := &schema{Type: []string{"object"}, Properties: map[string]*schema{}, Others: new(false)}
	for _, t := range types {
		for _, field := range reflect.VisibleFields(t) {
			if key, _, _ := strings.Cut(field.Tag.Get("json"), ","); key != "" && key != "-" {
				s.Properties[key] = schemaOf(field.Type)
				if field.Tag.Get("policy") == "required" {
					s.Required = append(s.Required, key)
				}
			}
		}
	}
	return s
}

// policySchema watches the real reader go through a policy with one store of each kind.
func policySchema() *schema {
	text, types, stores := "version: 1\narchives: {one: {}}\nstores:\n", map[string][]reflect.Type{}, map[string]bool{}
	for _, kind := range kinds {
		if kind.Name != folder.Kind.Name {
			text, stores[kind.Name] = text+"  "+kind.Name+": {kind: "+kind.Name+"}\n", true
		}
	}
	source := config.Source{LookupEnv: func(string) (string, bool) { return "", false }, OnDecode: func(path string, t reflect.Type) {
		if t.Kind() == reflect.Struct {
			types[path] = append(types[path], t)
		}
	}}
	_, _ = policy.Parse(source, []byte(text), kinds) // the stores lack their required keys

	names := slices.Sorted(maps.Keys(stores))
	store := &schema{Type: []string{"object"}, Required: []string{"kind"}, Properties: map[string]*schema{"kind": {Enum: names}}}
	for _, name := range names {
		store.AllOf = append(store.AllOf, &schema{If: &schema{Properties: map[string]*schema{"kind": {Enum: []string{name}}}}, Then: objectOf(types["stores."+name]...)})
	}
	// Dagster also takes a level's window alone.
	for _, level := range store.AllOf[slices.Index(names, "dagster")].Then.Properties["logs"].Properties {
		if level.Properties["older_than"] != nil {
			level.Type = append(level.Type, "string")
		}
	}
	root := objectOf(types[""]...)
	root.Schema, root.Title, root.Patterns = "http://json-schema.org/draft-07/schema#", "keeptil policy", map[string]*schema{"^x-": {}}
	root.Properties["stores"], root.Properties["archives"] = mapOf(store), mapOf(objectOf(types["archives.one"]...))
	root.Properties["serve"] = objectOf(reflect.TypeFor[policy.Serve]())
	return root
}

func TestTheSchemaIsInStepWithTheCode(t *testing.T) {
	d := workdir{t}
	text, err := json.MarshalIndent(policySchema(), "", " ")
	d.must(err)
	want := shortLists.ReplaceAllStringFunc(string(text), func(list string) string { return strings.Join(strings.Fields(list), " ") }) + "\n"
	if *writeSchema {
		d.must(os.WriteFile(schemaFile, []byte(want), 0o600))
	}
	diff := cmp.Diff(want, d.read(schemaFile))
	if diff != "" {
		t.Errorf("run `go test ./internal/cli -run Schema -write-schema` (-code +file):\n%s", diff)
	}
}

func fitsSchema(t *testing.T, text string) error {
	compiled, err := jsonschema.NewCompiler().Compile(schemaFile)
	workdir{t}.must(err)
	var document map[string]any
	workdir{t}.must(yaml.Unmarshal([]byte(text), &document))
	return compiled.Validate(document)
}

func TestTheSchemaTakesGoodPoliciesAndRefusesBadOnes(t *testing.T) {
	good := workdir{t}.read("../../examples/ai-platform.yaml")
	workdir{t}.must(fitsSchema(t, good))
	for _, change := range [][2]string{{"ttl: 30d", "tll: 30d"}, {"ttl: 30d", "ttl: 30"}, {"kind: redis", "kind: dagster"}, {"version: 1", ""}} {
		if fitsSchema(t, strings.Replace(good, change[0], change[1], 1)) == nil {
			t.Errorf("it takes %q for %q", change[1], change[0])
		}
	}
	t.Run("every key", func(t *testing.T) {
		workdir{t}.must(fitsSchema(t, workdir{t}.read(testserver.Fixture(t, "keeptil.example.yaml"))))
	})
}
