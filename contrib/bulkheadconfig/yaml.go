package bulkheadconfig

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

// An alias repeats a node at no cost in the file, so these two keep a small file
// from being a long job.
const (
	maxText   = 1024 // bytes in a name or value; YAML's own limit for a plain key
	maxMerges = 16   // mappings merged into one, directly or not; this also ends a cycle
)

// errorAt returns an error about a node of the file.
func errorAt(n *yaml.Node, format string, args ...any) error {
	return fmt.Errorf("line %d: %w", n.Line, fmt.Errorf(format, args...))
}

// document returns the root of the one document in data.
func document(data []byte) (*yaml.Node, error) {
	if len(data) > maxBytes {
		return nil, errors.New("the file is larger than 1 MiB")
	}
	var docs []yaml.Node
	if err := yaml.Load(data, &docs, yaml.WithAllDocuments()); err != nil {
		return nil, syntaxError(data, err)
	}
	docs = slices.DeleteFunc(docs, func(doc yaml.Node) bool { return isNull(doc.Content[0]) })
	switch len(docs) {
	case 0:
		return nil, errors.New("the file is empty; to clear all settings, write {}")
	case 1:
		return docs[0].Content[0], nil
	default:
		return nil, errorAt(&docs[1], "a second document begins, and the file may hold only one")
	}
}

// syntaxError puts the library's error in the form of ours, with the cure for
// the mistakes that its message does not explain.
func syntaxError(data []byte, err error) error {
	e, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		return err
	}
	if e.Stage == yaml.ReaderStage { // which counts bytes, and not lines
		line := 1 + bytes.Count(data[:min(e.Mark.Index, len(data))], []byte("\n"))
		return fmt.Errorf("line %d: %s; save the file as UTF-8 text", line, e.Message)
	}
	cause := e.Message
	if e.ContextMark.Line > 0 && e.ContextMark.Line != e.Mark.Line {
		cause += fmt.Sprintf(", %s that began on line %d", e.ContextMsg, e.ContextMark.Line)
	}
	// A mistake often shows only on the line after it.
	lines := strings.Split(string(data), "\n")
	end := min(e.Mark.Line, len(lines))
	if cure := cureFor(strings.Join(lines[max(end-2, 0):end], "\n")); cure != "" {
		cause += "; " + cure
	}
	return fmt.Errorf("line %d: %s", e.Mark.Line, cause)
}

// cureFor says how to mend text that shows a common mistake, or returns "".
func cureFor(text string) string {
	for _, m := range commonMistakes {
		if m.sign.MatchString(text) {
			return m.cure
		}
	}
	return ""
}

var commonMistakes = []struct {
	sign *regexp.Regexp
	cure string
}{
	{regexp.MustCompile(`\{.*: \$\{`), `between { and }, put a variable in quotes: "${NAME}"`},
	{regexp.MustCompile(`\x{A0}`), "replace the non-breaking space with a plain one"},
	{regexp.MustCompile(`(^|\s)/[/*]`), "a comment begins with #"},
	{regexp.MustCompile("```"), "remove the ``` lines"},
	{regexp.MustCompile(`(?m)^ *\t+ *\w`), "indent with spaces, not tabs"}, // JSON may have them, before a quote
}

func isNull(n *yaml.Node) bool { return n.ShortTag() == "!!null" }

func resolve(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

type pair struct{ key, value *yaml.Node }

// pairs lists a mapping, with aliases followed and merge keys done. Two keys are
// the same if canonical makes them so. The library does this only when it decodes
// into Go values, which have no lines, and it takes quadratic time over it.
func pairs(mapping *yaml.Node, canonical func(string) string) (list []pair, err error) {
	taken := map[string]bool{}
	for pending, merges := []*yaml.Node{mapping}, 0; len(pending) > 0; {
		own, merged, err := split(resolve(pending[0]), canonical)
		if err != nil {
			return nil, err
		}
		if merges += len(merged); merges > maxMerges {
			return nil, errorAt(mapping, "<< merges more than %d mappings, or one into itself", maxMerges)
		}
		pending = slices.Concat(merged, pending[1:])
		for _, p := range own {
			if key := canonical(p.key.Value); !taken[key] {
				list, taken[key] = append(list, p), true
			}
		}
	}
	return list, nil
}

// split returns a mapping's own pairs, and the mappings that it merges.
func split(mapping *yaml.Node, canonical func(string) string) (own []pair, merged []*yaml.Node, err error) {
	if mapping.Kind != yaml.MappingNode {
		return nil, nil, errorAt(mapping, `want "key: value" pairs, with a space after each colon`)
	}
	lines := map[string]int{}
	for nodes := range slices.Chunk(mapping.Content, 2) {
		key, value := resolve(nodes[0]), resolve(nodes[1])
		if key.Kind != yaml.ScalarNode || len(key.Value) > maxText {
			return nil, nil, errorAt(key, "a key must be text of up to %d bytes", maxText)
		}
		// YAML takes some mistakes for part of a key, which would then match no bulkhead.
		if unquoted := key.Style == 0; unquoted && strings.ContainsAny(key.Value, " \u00a0") {
			if cure := cureFor(key.Value); cure != "" {
				return nil, nil, errorAt(key, "%q: %s", key.Value, cure)
			}
		}
		id := canonical(key.Value)
		if first, ok := lines[id]; ok {
			return nil, nil, errorAt(key, "%q is given twice, first on line %d", key.Value, first)
		}
		lines[id] = key.Line
		switch {
		case key.ShortTag() != "!!merge":
			own = append(own, pair{key, value})
		case value.Kind == yaml.SequenceNode:
			merged = value.Content
		default:
			merged = []*yaml.Node{value}
		}
	}
	return own, merged, nil
}
