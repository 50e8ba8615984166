package dashboard

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/bulkhead/bulkhead"
)

// longestKey is the most that the settings file takes. A longer name is left out,
// or it would make the whole file invalid.
const longestKey = 1024

// adviceYAML returns the advised limits in the format of the settings file, or
// "" if there are none.
func adviceYAML(entries []entry) string {
	var text strings.Builder
	listed := map[string]bool{}
	for i := range entries {
		e := &entries[i]
		v := e.Advice.verdict
		if v == bulkhead.VerdictNoData || v == bulkhead.VerdictDependencySlow || e.Advice.Limit == 0 || listed[e.Name] {
			continue
		}
		listed[e.Name] = true
		// Each of Go's escapes means the same in YAML, and they cover all that is not printable.
		if key := strconv.Quote(e.Name); len(key) <= longestKey {
			fmt.Fprintf(&text, "  %s: {limit: %d} # now %d\n", key, e.Advice.Limit, e.ConfiguredLimit)
		}
	}
	if text.Len() == 0 {
		return ""
	}
	return "bulkheads:\n" + text.String()
}
