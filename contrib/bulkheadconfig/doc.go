// Package bulkheadconfig lays the settings in a YAML or JSON file over those that
// a registry's bulkheads have in code, and can follow the file as it is edited.
//
//	all:                       # every bulkhead
//	  dry_run: true
//	bulkheads:                 # by name; these win over "all"
//	  kyc: {limit: 30, timeout: 10s, max_wait: 50ms, dry_run: false}
//	  payment:
//	    limit: ${PAYMENT_LIMIT}
//	    breaker: {cooldown: 10s}
//	  outbound/api.example.com: {timeout: none, idle_timeout: 30s}
//	  email: {disabled: true}
//
// The fields are those of [bulkhead.Config] that are not code, Name aside. Case,
// hyphens and underscores make no difference in a field, so max_wait, maxWait and
// MaxWait are one. A bulkhead's name must match exactly. The file schema.json,
// beside this package's source, describes the format to editors.
//
//   - A duration has a unit, as in 250ms or 1m30s. The timeouts may be "none".
//   - breaker and adaptive are true, false, or fields to lay over those in code.
//     Giving fields implies true.
//   - "disabled: true" sets the limit to 0, whatever limit says.
//   - ${NAME} in a value stands for an environment variable, which must be set.
//     It is expanded after parsing, so it cannot add to the file's structure.
//     Between { and }, YAML needs it in quotes.
//   - YAML's anchors and merge keys work.
//
// A file is applied whole or not at all, by [bulkhead.Registry.Override]. It
// replaces the one before it, so a setting that is deleted goes back to the code's,
// and a file that holds only {} clears them all. An empty file is an error, since
// that is how a file looks in the middle of being saved.
package bulkheadconfig
