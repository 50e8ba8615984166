package bulkheadconfig

import (
	"bytes"
	"errors"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/bulkhead/bulkhead"
)

// file is a settings file that has been parsed and checked.
type file struct {
	all      []setting
	byName   map[string][]setting
	names    []name // in the file's order
	lastLine int    // that is not blank
}

type name struct {
	text string
	line int
}

// setting is one field of the file, with its value.
type setting struct {
	field string // as the manual spells it, such as "breaker.min_calls"
	line  int
	set   func(*draft)
}

func (f *file) settingsOf(name string) []setting { return slices.Concat(f.all, f.byName[name]) }

// change is the override that the file stands for.
func (f *file) change(cfg *bulkhead.Config) {
	d := newDraft(*cfg)
	for _, s := range f.settingsOf(cfg.Name) {
		s.set(d)
	}
	*cfg = d.config()
}

func parse(data []byte) (*file, error) {
	root, err := document(data)
	if err != nil {
		return nil, err
	}
	sections, err := pairs(root, fold)
	if err != nil {
		return nil, err
	}
	f := &file{byName: map[string][]setting{}, lastLine: 1 + bytes.Count(bytes.TrimRight(data, " \t\r\n"), []byte("\n"))}
	for _, p := range sections {
		switch fold(p.key.Value) {
		case "$schema": // how a JSON file tells an editor
		case "all":
			f.all, err = f.parseFields(p, configFields, "")
		case "bulkheads":
			err = f.parseBulkheads(p)
		default:
			err = errorAt(p.key, `unknown field %q; the top level has only "all" and "bulkheads"`, p.key.Value)
		}
		if err != nil {
			return nil, err
		}
	}
	return f, nil
}

// under lists the pairs under a key. There may be none, as when all are commented
// out, unless the file stops right there.
func (f *file) under(p pair, canonical func(string) string) ([]pair, error) {
	switch {
	case p.value.Kind == yaml.MappingNode:
		return pairs(p.value, canonical)
	case !isNull(p.value):
		return nil, errorAt(p.key, `%q: want "key: value" pairs under it, with a space after each colon`, p.key.Value)
	case p.value.Value == "" && p.key.Line == f.lastLine:
		return nil, errorAt(p.key, "the file ends after %q, so it may be half written; for no settings, write {}", p.key.Value)
	}
	return nil, nil
}

func (f *file) parseBulkheads(section pair) error {
	entries, err := f.under(section, func(name string) string { return name })
	if err != nil {
		return err
	}
	for _, p := range entries {
		if f.byName[p.key.Value], err = f.parseFields(p, configFields, ""); err != nil {
			return err
		}
		f.names = append(f.names, name{p.key.Value, p.key.Line})
	}
	return nil
}

func (f *file) parseFields(parent pair, known fields, prefix string) (settings []setting, err error) {
	given, err := f.under(parent, fold)
	if err != nil {
		return nil, err
	}
	for _, p := range given {
		name, ok := known.find(p.key.Value)
		if !ok {
			return nil, unknownField(p.key, known, prefix)
		}
		field, s := known[name], setting{field: prefix + name, line: p.key.Line}
		if field.nested != nil && p.value.Kind == yaml.MappingNode {
			nested, err := f.parseFields(p, field.nested, s.field+".")
			if err != nil {
				return nil, err
			}
			s.set, _ = field.parse("true") // which every field with nested ones takes
			settings = append(append(settings, s), nested...)
			continue
		}
		text, err := expand(p.value)
		if err != nil {
			return nil, errorAt(p.key, "%s: %w", s.field, err)
		}
		if s.set, err = field.parse(text); err != nil {
			// The value is shown as written, since a variable may hold a secret.
			return nil, errorAt(p.key, "%s is %q: %w", s.field, p.value.Value, err)
		}
		settings = append(settings, s)
	}
	return settings, nil
}

func unknownField(key *yaml.Node, known fields, prefix string) error {
	if strings.Contains(key.Value, ":") {
		return errorAt(key, "unknown field %q; put a space after the colon", prefix+key.Value)
	}
	return errorAt(key, "unknown field %q; the nearest is %q", prefix+key.Value, nearest(key.Value, slices.Sorted(maps.Keys(known))))
}

var variable = regexp.MustCompile(`\$\{[^}]*\}`)

// expand returns the text of a value, with its variables filled in.
func expand(value *yaml.Node) (text string, err error) {
	switch {
	case isNull(value):
		return "", errors.New("the value is missing")
	case value.Kind != yaml.ScalarNode || len(value.Value) > maxText:
		return "", errors.New("want a single, short value")
	}
	text = variable.ReplaceAllStringFunc(value.Value, func(match string) string {
		filled := strings.TrimSpace(os.Getenv(match[len("${") : len(match)-len("}")]))
		if filled == "" {
			err = errors.New("the environment variable " + match + " is not set, or is empty")
		}
		return filled
	})
	return strings.ToLower(strings.TrimSpace(text)), err
}

var separators = strings.NewReplacer("_", "", "-", "", " ", "")

// fold makes the spellings of a field the same.
func fold(field string) string { return strings.ToLower(separators.Replace(field)) }
