package httpx

// recent is a map that holds at least the last size keys that were used, and at
// most twice as many. It has no lock.
type recent[K comparable, V any] struct {
	newer, older map[K]V
}

// get counts as a use of key.
func (r *recent[K, V]) get(key K, size int) (V, bool) {
	value, ok := r.newer[key]
	if !ok {
		if value, ok = r.older[key]; ok {
			r.put(key, value, size)
		}
	}
	return value, ok
}

func (r *recent[K, V]) put(key K, value V, size int) {
	if r.newer == nil || len(r.newer) >= size {
		r.newer, r.older = map[K]V{}, r.newer
	}
	r.newer[key] = value
}
