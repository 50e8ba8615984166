package bulkheadconfig

import (
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/bulkhead/bulkhead"
)

const (
	// maxBytes is also the most that a Kubernetes ConfigMap holds.
	maxBytes = 1 << 20
	// maxSuggestions bounds the search for nearest names, which compares each
	// unknown name with every known one.
	maxSuggestions = 20
)

// Apply makes data, of up to 1 MiB, the override of r. An error names the line and
// the cause, and then nothing has changed.
//
// A name that matches no bulkhead is not an error, since that bulkhead may be
// made later. It is logged to [slog.Default], with the nearest name that does.
func Apply(r *bulkhead.Registry, data []byte) error {
	if err := apply(r, data); err != nil {
		return fmt.Errorf("bulkheadconfig: %w", err)
	}
	return nil
}

// Load reads the file at path and applies it, as [Apply] does.
func Load(r *bulkhead.Registry, path string) error {
	return read(path).load(r)
}

func apply(r *bulkhead.Registry, data []byte) error {
	f, err := parse(data)
	if err != nil {
		return err
	}
	if err := r.Override(f.change); err != nil {
		return locate(r, f, err)
	}
	logUnknownNames(r, f)
	return nil
}

// locate adds a line to an error of Override, which begins with a bulkhead's name
// and goes on to name fields of its Config.
func locate(r *bulkhead.Registry, f *file, err error) error {
	for b := range r.All() {
		cause, ok := strings.CutPrefix(err.Error(), "bulkhead "+b.Name()+": ")
		if !ok {
			continue
		}
		for _, s := range slices.Backward(f.settingsOf(b.Name())) {
			if strings.Contains(fold(cause), fold(s.field)) {
				return fmt.Errorf("line %d: %s: %w", s.line, s.field, err)
			}
		}
	}
	return err
}

func logUnknownNames(r *bulkhead.Registry, f *file) {
	unknown := slices.DeleteFunc(slices.Clone(f.names), func(n name) bool { return r.Get(n.text) != nil })
	for i, n := range unknown {
		attrs := []any{"name", n.text, "line", n.line}
		if i < maxSuggestions {
			if near := nearest(n.text, namesIn(r)); near != "" {
				attrs = append(attrs, "nearest", near)
			}
		}
		slog.Warn("bulkhead: the settings name a bulkhead that does not exist yet", attrs...)
	}
}

func namesIn(r *bulkhead.Registry) (names []string) {
	for b := range r.All() {
		names = append(names, b.Name())
	}
	return names
}

// nearest returns the candidate that is fewest edits from text, or "" if there is none.
func nearest(text string, candidates []string) (best string) {
	least := 0
	for _, c := range candidates {
		if d := levenshtein.ComputeDistance(fold(text), fold(c)); best == "" || d < least {
			best, least = c, d
		}
	}
	return best
}

// reading is what one attempt to read a file gave.
type reading struct {
	path string
	data []byte
	err  error
}

func read(path string) reading {
	f, err := os.Open(path)
	if err != nil {
		return reading{path: path, err: err}
	}
	defer f.Close() //nolint:errcheck // it was only read
	data, err := io.ReadAll(io.LimitReader(f, maxBytes+1))
	return reading{path, data, err}
}

func (rd reading) load(r *bulkhead.Registry) error {
	if rd.err != nil {
		return fmt.Errorf("bulkheadconfig: %w", rd.err)
	}
	if err := apply(r, rd.data); err != nil {
		return fmt.Errorf("bulkheadconfig: %s: %w", rd.path, err)
	}
	return nil
}
