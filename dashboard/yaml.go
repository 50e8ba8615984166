package dashboard

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/bulkhead/bulkhead"
)

// longestPlainKey is the most that YAML allows of a key without a "?" before it.
const longestPlainKey = 1024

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
		key := strconv.Quote(e.Name)
		if len(key) > longestPlainKey {
			key = "? " + key + "\n  "
		}
		fmt.Fprintf(&text, "  %s: {limit: %d} # now %d\n", key, e.Advice.Limit, e.ConfiguredLimit)
	}
	if text.Len() == 0 {
		return ""
	}
	return "bulkheads:\n" + text.String()
}
