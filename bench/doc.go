// Package bench measures bulkhead beside its peers. Run it with "make bench".
package bench
