package waitq

// list is a doubly linked list. Unlike container/list it keeps the links in the
// values, so that moving one from list to list allocates nothing.
type list[T any] struct {
	head, tail *link[T]
	len        int
}

// link is a value's place in a list.
type link[T any] struct {
	value      *T
	list       *list[T] // nil while it is in none
	prev, next *link[T]
}

func (l *list[T]) first() *T { return l.head.get() }

func (l *list[T]) last() *T { return l.tail.get() }

func (l *list[T]) pushBack(n *link[T]) { l.insert(n, l.tail, nil) }

func (l *list[T]) pushFront(n *link[T]) { l.insert(n, nil, l.head) }

func (l *list[T]) insert(n, prev, next *link[T]) {
	n.list, n.prev, n.next = l, prev, next
	if prev == nil {
		l.head = n
	} else {
		prev.next = n
	}
	if next == nil {
		l.tail = n
	} else {
		next.prev = n
	}
	l.len++
}

func (n *link[T]) get() *T {
	if n == nil {
		return nil
	}
	return n.value
}

func (n *link[T]) listed() bool { return n.list != nil }

// remove takes n out of its list, if it is in one.
func (n *link[T]) remove() {
	l := n.list
	if l == nil {
		return
	}
	if n.prev == nil {
		l.head = n.next
	} else {
		n.prev.next = n.next
	}
	if n.next == nil {
		l.tail = n.prev
	} else {
		n.next.prev = n.prev
	}
	n.list, n.prev, n.next = nil, nil, nil
	l.len--
}
