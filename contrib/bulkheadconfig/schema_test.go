package bulkheadconfig

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v4"

	"github.com/bulkhead/bulkhead"
)

func compileSchema(t *testing.T) *jsonschema.Schema {
	schema, err := jsonschema.NewCompiler().Compile("schema.json")
	require.NoError(t, err)
	return schema
}

// The loader also takes other spellings, which an editor should not suggest.
func TestTheSchemaAndTheLoaderAcceptTheSameFiles(t *testing.T) {
	schema := compileSchema(t)
	agree := func(text string) bool {
		var value any
		require.NoError(t, yaml.Load([]byte(text), &value))
		_, err := parse([]byte(text))
		assert.Equal(t, err == nil, schema.Validate(value) == nil, "%s\nthe loader says: %v", text, err)
		return err == nil
	}
	t.Setenv("PAYMENT_LIMIT", "40")
	for _, path := range []string{"testdata/v1.yaml", "testdata/v1.json"} {
		data, err := os.ReadFile(path)
		require.NoError(t, err)
		assert.True(t, agree(string(data)))
	}
	for _, text := range []string{`{}`, `[]`, `{"kyc": {}}`, `{"all": null}`, `{"all": 5}`, `{"bulkheads": []}`, `{"bulkheads": {"kyc": 5}}`} {
		agree(text)
	}

	values := strings.Fields(`0 1 2 -1 0.5 1.5 2000000 2000001 2147483648 true false null {} [] "" "x" "none" "0s" "1m30s" "1.5ms" "-1s" "1d"`)
	var try func(form string, known fields)
	try = func(form string, known fields) {
		assert.False(t, agree(fmt.Sprintf(form, `{"unknown": 1}`)))
		for name, f := range known {
			form := fmt.Sprintf(form, `{"`+name+`": %s}`)
			_, notBool := f.parse("yes")
			for _, value := range values {
				if notBool == nil && (value == "0" || value == "1") {
					continue // other spellings of false and true
				}
				if agree(fmt.Sprintf(form, value)) && value != "{}" && value != "0" {
					t.Setenv("VALUE", strings.Trim(value, `"`))
					assert.True(t, agree(fmt.Sprintf(form, `"${VALUE}"`)))
				}
			}
			if f.nested != nil {
				try(form, f.nested)
			}
		}
	}
	try(`{"all": %s}`, configFields)
	try(`{"bulkheads": {"kyc": %s}}`, configFields)
}

func TestConfigTheLoaderAndTheSchemaHaveTheSameFields(t *testing.T) {
	type object struct {
		Properties  map[string]object
		Definitions map[string]object
		AnyOf       []object
	}
	data, err := os.ReadFile("schema.json")
	require.NoError(t, err)
	var schema object
	require.NoError(t, json.Unmarshal(data, &schema))

	var compare func(config reflect.Type, known fields, described object)
	compare = func(config reflect.Type, known fields, described object) {
		assert.Equal(t, slices.Sorted(maps.Keys(known)), slices.Sorted(maps.Keys(described.Properties)))
		for f := range config.Fields() {
			if f.Type.Kind() == reflect.Func || f.Name == "Name" || f.Name == "Logger" {
				continue
			}
			name, ok := known.find(f.Name)
			require.True(t, ok, "the file cannot set %s.%s", config, f.Name)
			if f.Type.Kind() == reflect.Pointer {
				compare(f.Type.Elem(), known[name].nested, described.Properties[name].AnyOf[1])
			}
		}
	}
	compare(reflect.TypeFor[bulkhead.Config](), configFields, schema.Definitions["settings"])
}
