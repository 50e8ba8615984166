package circuit

import (
	"hash/maphash"
	"sync/atomic"
)

// goodKeys remembers keys whose last call succeeded, without a lock. It keeps
// only hashes, and a key may be pushed out by another. The zero value is ready.
type goodKeys struct {
	hashes atomic.Pointer[[1 << 12]atomic.Uint32] // nil until a key succeeds
}

var seed = maphash.MakeSeed()

func (g *goodKeys) cell(key string) (cell *atomic.Uint32, hash uint32) {
	if g.hashes.Load() == nil {
		g.hashes.CompareAndSwap(nil, new([1 << 12]atomic.Uint32))
	}
	hashes, h := g.hashes.Load(), maphash.String(seed, key)
	return &hashes[h%uint64(len(hashes))], uint32(h>>32) | 1
}

func (g *goodKeys) add(key string) {
	if cell, hash := g.cell(key); cell.Load() != hash {
		cell.Store(hash)
	}
}

func (g *goodKeys) remove(key string) {
	cell, hash := g.cell(key)
	cell.CompareAndSwap(hash, 0)
}

func (g *goodKeys) has(key string) bool {
	cell, hash := g.cell(key)
	return cell.Load() == hash
}
