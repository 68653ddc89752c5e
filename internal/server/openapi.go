package server

import (
	"net/http"
	"path"
	"reflect"
	"slices"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
)

// newDescription starts the OpenAPI description. huma fills it in from the types of each route.
func newDescription() *huma.OpenAPI {
	schemas := huma.NewMapRegistry("#/components/schemas/", schemaName)
	schemas.RegisterTypeAlias(reflect.TypeFor[retention.Tally](), reflect.TypeFor[retentionTally]())
	bearer := func(description string) *huma.SecurityScheme {
		return &huma.SecurityScheme{Type: "http", Scheme: "bearer", Description: description}
	}
	return &huma.OpenAPI{
		Info: &huma.Info{Title: "keeptil", Version: "1", Description: "Expect new fields, stages, actions and record types. Times are in UTC."},
		Components: &huma.Components{Schemas: schemas, SecuritySchemes: map[string]*huma.SecurityScheme{
			string(policy.Read):  bearer("A read token. On loopback, none is needed unless the policy has one"),
			string(policy.Write): bearer("A write token. The audit log records its name"),
		}},
	}
}

// securityOf lists the ways in which a request can be let in. The empty one stands for no token.
func securityOf(method string) []map[string][]string {
	ways := []map[string][]string{{string(policy.Write): {}}}
	if method == http.MethodGet {
		ways = append(ways, map[string][]string{string(policy.Read): {}}, map[string][]string{})
	}
	return ways
}

// retentionTally is what retention.Tally's MarshalJSON writes.
type retentionTally struct {
	Items int64  `json:"items"`
	Bytes *int64 `json:"bytes" doc:"Null when the size of some item is unknown"`
}

// schemaName puts the package before another package's type, since several have a Report.
func schemaName(t reflect.Type, hint string) string {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	name := huma.DefaultSchemaNamer(t, hint)
	if t.PkgPath() == "" || t.PkgPath() == reflect.TypeFor[Server]().PkgPath() {
		return name
	}
	owner := path.Base(t.PkgPath())
	return strings.ToUpper(owner[:1]) + owner[1:] + name
}

// allowNils corrects what huma says of nil values. encoding/json leaves out the fields of
// an embedded pointer that is nil, and writes null for a nil map or a nil pointer to a struct.
func allowNils(schemas huma.Registry) {
	for name, schema := range schemas.Map() {
		t := schemas.TypeFromRef("#/components/schemas/" + name)
		for _, field := range reflect.VisibleFields(t) {
			key := field.Tag.Get("json")
			if !slices.Contains(schema.Required, key) {
				continue
			}
			property := schema.Properties[key]
			switch {
			case field.Type.Kind() == reflect.Map:
				property.Nullable = true
			case field.Type.Kind() == reflect.Pointer && property.Ref != "":
				schema.Properties[key] = &huma.Schema{AnyOf: []*huma.Schema{property, {Type: huma.TypeNull}}}
			}
			if isBehindPointer(t, field) {
				schema.Required = slices.DeleteFunc(schema.Required, func(required string) bool { return required == key })
			}
		}
	}
}

// isBehindPointer reports whether a struct gets the field from an embedded pointer.
func isBehindPointer(t reflect.Type, field reflect.StructField) bool {
	_, err := reflect.Zero(t).FieldByIndexErr(field.Index)
	return err != nil
}
