package waitq

// Class is a call's place in the order of service.
type Class uint8

// The classes, from the first served to the last.
const (
	Urgent Class = iota
	Normal
	Background
	Deferred // work that waits as long as it takes, such as a backlog's items
	numClasses
)

// keepFree returns how many slots a call of class c must leave to others.
func (c Class) keepFree(reserved, limit int) int {
	if c < Background {
		return 0
	}
	return max(min(reserved, limit-1), 0)
}

// classCounts counts waiters by class.
type classCounts [numClasses]int

func (n *classCounts) total() (sum int) {
	for _, count := range n {
		sum += count
	}
	return sum
}

// fits reports whether a call of class c finds one of the places free. Deferred
// work bounds its own waiters, and needs none.
func (n *classCounts) fits(c Class, places int) bool {
	switch c {
	case Urgent:
		return n[Urgent] < places
	case Deferred:
		return true
	default:
		return n[Normal]+n[Background] < places
	}
}
