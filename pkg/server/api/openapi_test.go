package api

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/getkin/kin-openapi/openapi3"

	"github.com/berth-volumes/berth/pkg/internal/wire"
	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/util/sparse"
)

func TestDescriptionMatchesHandlers(t *testing.T) {
	doc, err := openapi3.NewLoader().LoadFromData(description)
	if err == nil {
		err = doc.Validate(t.Context())
	}
	if err != nil {
		t.Fatal(err)
	}
	c := comparison{t, map[string]bool{}}
	paths := []string{wire.Prefix + "openapi.yaml"}
	for name := range New(new(manager.Manager)).(routes) {
		paths = append(paths, wire.Prefix+name)
		item := doc.Paths.Value(wire.Prefix + name)
		if item == nil || item.Post == nil || len(item.Operations()) != 1 || item.Post.OperationID != name {
			t.Errorf("%s is not described as one POST with that operationId", name)
			continue
		}
		request, result := reflect.TypeFor[struct{}](), reflect.TypeFor[wire.NodeResult]()
		if method, _ := reflect.TypeFor[*manager.Manager]().MethodByName(name); name != "Node" {
			request, result = method.Type.In(2), method.Type.Out(0)
		}
		const media = "application/json"
		c.compare(name+" request", item.Post.RequestBody.Value.Content[media].Schema, request)
		switch content := item.Post.Responses.Status(200).Value.Content; {
		case result == reflect.TypeFor[sparse.Image]():
			c.compare(name+" image", content[wire.ImageType].Schema, reflect.TypeFor[string]())
			c.done["Image"] = true
		case result.Kind() == reflect.Func:
			c.compare(name+" line", content[wire.LinesType].Schema, result.In(0).In(0))
		default:
			c.compare(name+" result", content[media].Schema, result)
		}
		c.compare(name+" failure", item.Post.Responses.Default().Value.Content[media].Schema, reflect.TypeFor[wire.Failure]())
	}
	for path := range doc.Paths.Map() {
		if !slices.Contains(paths, path) {
			t.Errorf("%s is described but not served", path)
		}
	}
	for name := range doc.Components.Schemas {
		if !c.done[name] {
			t.Errorf("no route uses the schema %s", name)
		}
	}
}

type comparison struct {
	*testing.T
	done map[string]bool // by type name
}

func (c comparison) compare(where string, ref *openapi3.SchemaRef, t reflect.Type) {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if t == reflect.TypeFor[manager.Problem]() {
		t = reflect.TypeFor[wire.Problem]()
	}
	if ref == nil {
		c.Errorf("openapi.yaml lacks %s, a %s", where, t)
		return
	}
	schema, want := ref.Value, openapi3.TypeObject
	switch kind := t.Kind(); {
	case t == reflect.TypeFor[json.RawMessage]():
	case kind == reflect.String, t == reflect.TypeFor[time.Time]():
		want = openapi3.TypeString
	case kind == reflect.Bool:
		want = openapi3.TypeBoolean
	case kind >= reflect.Int && kind <= reflect.Uint64:
		want = openapi3.TypeInteger
	case kind == reflect.Slice:
		want = openapi3.TypeArray
		c.compare(where+"[]", schema.Items, t.Elem())
	case kind == reflect.Map:
		c.compare(where+"{}", schema.AdditionalProperties.Schema, t.Elem())
	case kind == reflect.Struct:
		if t.Name() != "" && ref.Ref != "#/components/schemas/"+t.Name() {
			c.Errorf("%s must refer to the schema %s", where, t.Name())
		} else if !c.done[t.Name()] {
			c.done[t.Name()] = true
			c.compareFields(schema, t)
		}
	default:
		c.Errorf("%s is a %s, which this test cannot compare", where, t)
	}
	if !schema.Type.Is(want) {
		c.Errorf("%s is described as %v, but is of type %s", where, schema.Type.Slice(), want)
	}
}

func (c comparison) compareFields(schema *openapi3.Schema, t reflect.Type) {
	extra := maps.Clone(schema.Properties)
	var required []string
	for _, field := range reflect.VisibleFields(t) {
		name, omit, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name == "-" || !field.IsExported() || field.Anonymous && name == "" {
			continue
		}
		if omit == "" {
			required = append(required, name)
		}
		c.compare(t.Name()+"."+name, schema.Properties[name], field.Type)
		delete(extra, name)
	}
	for name := range extra {
		c.Errorf("%s.%s is described but does not exist", t.Name(), name)
	}
	if !slices.Equal(required, schema.Required) {
		c.Errorf("%s must have required: %v", t.Name(), required)
	}
}
