package server

import (
	"encoding"
	"encoding/json"
	"net/http"
	"path"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
)

// schema is the part of JSON Schema that the API's types need. The empty one allows anything.
type schema struct {
	Ref        string             `json:"$ref,omitempty"`
	Type       string             `json:"type,omitempty"`
	Format     string             `json:"format,omitempty"`
	Properties map[string]*schema `json:"properties,omitempty"`
	Required   []string           `json:"required,omitempty"`
	Items      *schema            `json:"items,omitempty"`
	Values     *schema            `json:"additionalProperties,omitempty"`
	AnyOf      []*schema          `json:"anyOf,omitempty"`
}

// object is a part of the description that is only written.
type object map[string]any

// schemas are the named ones.
type schemas map[string]*schema

const schemaPath = "#/components/schemas/"

// describeAPI returns the OpenAPI description.
func describeAPI(operations []operation) object {
	named, paths := schemas{}, map[string]object{}
	content := func(t reflect.Type) object { return object{jsonType: object{"schema": named.of(t)}} }
	for _, op := range operations {
		parameters := []object{}
		if strings.Contains(op.path, "{id}") {
			parameters = append(parameters, object{"name": "id", "in": "path", "required": true, "schema": schema{Type: "string"}})
		}
		for _, p := range op.query {
			parameters = append(parameters, object{"name": p.name, "in": "query", "description": p.meaning, "schema": schema{Type: p.kind}})
		}
		security := []object{{string(policy.Write): []string{}}}
		if op.needs() == policy.Read {
			security = append(security, object{string(policy.Read): []string{}}, object{})
		}
		described := object{"operationId": op.id, "summary": op.summary, "parameters": parameters, "security": security, "responses": object{
			strconv.Itoa(op.status): object{"description": http.StatusText(op.status), "content": content(op.out)},
			"default":               object{"description": "What went wrong", "content": content(reflect.TypeFor[errorBody]())},
		}}
		if op.in != nil {
			described["requestBody"] = object{"required": true, "content": content(op.in)}
		}
		if paths[apiPrefix+op.path] == nil {
			paths[apiPrefix+op.path] = object{}
		}
		paths[apiPrefix+op.path][strings.ToLower(op.method)] = described
	}
	bearer := func(what string) object { return object{"type": "http", "scheme": "bearer", "description": what} }
	return object{
		"openapi": "3.1.0", "paths": paths,
		"info": object{"title": "keeptil", "version": "1", "description": "Expect new fields, stages, actions and record types. Times are in UTC."},
		"components": object{"schemas": named, "securitySchemes": object{
			string(policy.Read):  bearer("A read token. On loopback, none is needed unless the policy has one"),
			string(policy.Write): bearer("A write token. The audit log records its name"),
		}},
	}
}

func orNull(s *schema) *schema { return &schema{AnyOf: []*schema{s, {Type: "null"}}} }

// of describes what encoding/json makes of a type.
func (named schemas) of(t reflect.Type) *schema {
	switch {
	case t.Kind() == reflect.Pointer:
		return named.of(t.Elem())
	case t == reflect.TypeFor[time.Time]():
		return &schema{Type: "string", Format: "date-time"}
	case t == reflect.TypeFor[json.RawMessage]():
		return &schema{}
	case t.Kind() == reflect.String || t.Implements(reflect.TypeFor[encoding.TextMarshaler]()):
		return &schema{Type: "string"}
	case t.Kind() == reflect.Bool:
		return &schema{Type: "boolean"}
	case t.Kind() == reflect.Float64:
		return &schema{Type: "number"}
	case t.Kind() == reflect.Slice:
		return &schema{Type: "array", Items: named.of(t.Elem())}
	case t.Kind() == reflect.Map:
		return &schema{Type: "object", Values: named.of(t.Elem())}
	case t.Kind() != reflect.Struct:
		return &schema{Type: "integer", Format: "int64"}
	}
	name := capital(t.Name())
	if !isOurs(t) {
		name = capital(path.Base(t.PkgPath())) + name
	}
	if t == reflect.TypeFor[retention.Tally]() {
		t = reflect.TypeFor[struct {
			Items int64  `json:"items"`
			Bytes *int64 `json:"bytes"`
		}]()
	}
	if named[name] == nil {
		named[name] = &schema{Type: "object", Properties: map[string]*schema{}}
		named.addFields(named[name], t, false)
	}
	return &schema{Ref: schemaPath + name}
}

func isOurs(t reflect.Type) bool { return t.PkgPath() == reflect.TypeFor[schema]().PkgPath() }

func capital(word string) string { return strings.ToUpper(word[:1]) + word[1:] }

func (named schemas) addFields(to *schema, t reflect.Type, optional bool) {
	for field := range t.Fields() {
		key, options, _ := strings.Cut(field.Tag.Get("json"), ",")
		kind := field.Type.Kind()
		switch {
		case field.Anonymous && kind == reflect.Pointer:
			named.addFields(to, field.Type.Elem(), true)
		case field.Anonymous:
			named.addFields(to, field.Type, optional)
		case field.IsExported() && key != "-":
			to.Properties[key] = named.of(field.Type)
			// This package leaves no list nil. Others may.
			if options == "" && (kind == reflect.Pointer || (kind == reflect.Slice || kind == reflect.Map) && !isOurs(t)) {
				to.Properties[key] = orNull(to.Properties[key])
			}
			if options == "" && !optional {
				to.Required = append(to.Required, key)
			}
		}
	}
}
