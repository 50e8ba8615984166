package deferred

import (
	"cmp"
	"container/list"
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

// session does a Dispatcher's work, from the first item until none is left. Each
// has its own channels, so that a Dispatcher can outlive a synctest bubble.
type session[T any] struct {
	cfg     *Config[T]
	ctx     context.Context // ends when running items must be cut short
	cancel  context.CancelCauseFunc
	changed chan struct{}
	done    chan struct{}

	mu      sync.Mutex
	emptied bool      // it has ended for want of items, and takes no more
	closing bool      // Shutdown waits for it
	err     error     // why it stopped with items left
	items   list.List // every unfinished *item[T], oldest first
	keys    map[string]*keyQueue
	turns   []*keyQueue // the keys that may ask for a slot, in order
	expired []*item[T]  // to be given up
	pause   *time.Timer // set while no key may ask
	workers int
	tally   Tally // of all its items
	refused int64 // the tries that got no slot
	stuck   int   // the items of the keys that have setbacks
}

// item is always in one place: its key's queue, a worker, a rest or expired.
type item[T any] struct {
	ctx     context.Context
	value   T
	key     *keyQueue
	retries retries

	inItems *list.Element
	inQueue *list.Element // nil unless it is in its key's queue
	rest    *time.Timer   // nil unless it backs off
	expiry  *time.Timer   // nil until it fails
	overdue bool          // it has failed for longestFailing
}

// keyQueue is the items of one key. Only one of them asks for a slot at a time, so
// a backlog has few waiters, and a key that is full holds up no other.
type keyQueue struct {
	name       string
	ready      list.List // of *item[T]
	hasTurn    bool      // it is in turns, asks for a slot or pauses
	pause      *time.Timer
	unfinished int
	setbacks   int // how far its tries that came to nothing lead those that succeeded
	tally      Tally
}

// mostSetbacks is how many successes clear a stuck key. One is too few, because a
// key that mostly fails has some.
const mostSetbacks = 4

func newSession[T any](cfg *Config[T]) *session[T] {
	s := &session[T]{cfg: cfg, changed: make(chan struct{}, 1), done: make(chan struct{}), keys: map[string]*keyQueue{}}
	s.ctx, s.cancel = context.WithCancelCause(context.Background())
	return s
}

// add reports whether the session was still there to take the item.
func (s *session[T]) add(ctx context.Context, key string, value T) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.emptied {
		return false
	}
	if s.keys[key] == nil {
		s.keys[key] = &keyQueue{name: key}
	}
	it := &item[T]{ctx: ctx, value: value, key: s.keys[key], retries: retries{trouble: s.troubleLocked()}}
	it.inItems = s.items.PushBack(it)
	s.countLocked(it.key, 1, 0)
	s.enqueueLocked(it)
	s.wake()
	return true
}

// hasRoom reports whether an item of key may be added.
//
// A key may fill the backlog before it is known to be dead, and its items must be
// kept. So the room that stuck keys take is made up to the others. Each of those may
// hold as much as it leaves free, in case it turns out to be dead too.
func (s *session[T]) hasRoom(key string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	free := s.cfg.Size - s.items.Len()
	if free > 0 {
		return true
	}
	free += min(s.stuck, s.cfg.Size)
	if k := s.keys[key]; k != nil {
		return k.setbacks == 0 && k.unfinished < free
	}
	return free > 0
}

// countLocked adds to a key's items and setbacks.
func (s *session[T]) countLocked(k *keyQueue, items, setbacks int) {
	if k.setbacks > 0 {
		s.stuck -= k.unfinished
	}
	k.unfinished, k.setbacks = k.unfinished+items, min(max(k.setbacks+setbacks, 0), mostSetbacks)
	if k.setbacks > 0 {
		s.stuck += k.unfinished
	}
}

func (s *session[T]) len() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.items.Len()
}

// finish waits for the session to end, cuts it short if ctx ends first, and
// takes the items that are left.
func (s *session[T]) finish(ctx context.Context) (unfinished []T, err error) {
	defer context.AfterFunc(ctx, func() { s.cancel(ctx.Err()) })()
	s.update(func() { s.closing = true })
	<-s.done
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.items.Len() > 0 {
		it := s.items.Front().Value.(*item[T])
		unfinished, err = append(unfinished, it.value), s.err
		s.removeLocked(it)
	}
	s.turns, s.expired = nil, nil
	return unfinished, err
}

// run starts a worker for each job, until the session is over.
func (s *session[T]) run() {
	var workers errgroup.Group
	for job, over := s.nextJob(); !over; job, over = s.nextJob() {
		if job != nil {
			workers.Go(func() error {
				defer s.update(func() { s.workers-- })
				job()
				return nil
			})
			continue
		}
		select {
		case <-s.changed:
		case <-s.ctx.Done():
		}
	}
	_ = workers.Wait() // none returns an error
	s.update(func() {
		stop(s.pause)
		for e := s.items.Front(); e != nil; e = e.Next() {
			it := e.Value.(*item[T])
			stop(it.rest, it.expiry, it.key.pause)
		}
	})
	s.cancel(nil)
	close(s.done)
}

// nextJob returns something for a new worker to do, if there is anything.
func (s *session[T]) nextJob() (job func(), over bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.emptied, s.err = s.items.Len() == 0, cmp.Or(s.err, context.Cause(s.ctx))
	switch {
	case s.emptied || s.err != nil:
		return nil, true
	case s.workers >= s.cfg.Workers(): // errgroup's own limit cannot change
		return nil, false
	case len(s.expired) > 0:
		it := pop(&s.expired)
		s.workers++
		return func() { s.giveUp(it) }, false
	}
	for s.pause == nil && len(s.turns) > 0 {
		k := pop(&s.turns)
		if k.hasTurn = k.ready.Len() > 0; k.hasTurn { // its items may have expired meanwhile
			it := k.ready.Remove(k.ready.Front()).(*item[T])
			it.inQueue = nil
			s.workers++
			return func() { s.try(it) }, false
		}
	}
	return nil, false
}

// try asks for a slot for an item, and runs it if it gets one.
func (s *session[T]) try(it *item[T]) {
	ctx, cancel := context.WithCancel(it.ctx)
	defer cancel()
	defer context.AfterFunc(s.ctx, cancel)()
	run, refusal := s.cfg.Acquire(ctx, it.value)
	if run == nil {
		s.update(func() { s.pauseLocked(it, refusal) })
		return
	}
	s.update(func() { s.endTurnLocked(it.key) })
	run(func(err error) {
		var last bool
		s.update(func() { last = s.concludeLocked(it, err) })
		if last {
			s.giveUp(it)
		}
	})
}

// pauseLocked puts a refused item back at the front, and stops its key or all
// keys from asking for a while. A pause takes no worker, so keys whose circuits
// are open hold up no others.
func (s *session[T]) pauseLocked(it *item[T], r Refusal) {
	k := it.key
	s.refused++
	if it.inQueue = k.ready.PushFront(it); it.overdue {
		s.expireLocked(it)
	}
	if s.err = cmp.Or(s.err, r.Final); r.KeyOnly {
		s.countLocked(k, 0, 1)
		k.pause = s.after(r.Pause, func() { s.endTurnLocked(k) })
		return
	}
	if s.endTurnLocked(k); s.pause == nil {
		s.pause = s.after(r.Pause, func() { s.pause = nil })
	}
}

// concludeLocked acts on the result of a try, and reports whether the item must be given up.
func (s *session[T]) concludeLocked(it *item[T], err error) (last bool) {
	if err == nil {
		s.tally.Succeeded++
		it.key.tally.Succeeded++
		s.countLocked(it.key, 0, -1)
		s.removeLocked(it)
		return false
	}
	s.countLocked(it.key, 0, 1)
	switch {
	case s.ctx.Err() != nil: // Shutdown cut it short, and will return it
		return false
	case s.cfg.IsFailure(err):
		s.tally.Failed++
		it.key.tally.Failed++
		if it.retries.fail(err, s.cfg.Attempts, s.witnessesLocked(it.key)) || it.overdue {
			return true
		}
		// At shutdown no live call will come to show that the dependency works, so it
		// takes some other trouble to make this an outage that is worth waiting out.
		if it.retries.failedAlone(s.troubleLocked()) && s.closing && s.cfg.Attempts == 0 {
			return true
		}
		if it.expiry == nil && s.cfg.Attempts == 0 {
			it.expiry = s.after(longestFailing, func() { s.expireLocked(it) })
		}
	}
	it.rest = s.after(it.retries.backoff(), func() {
		if it.rest != nil { // or it expired just as the timer fired
			it.rest = nil
			s.enqueueLocked(it)
		}
	})
	return false
}

// expireLocked gives up an item that has failed for too long. If it is being
// tried, or the dependency has worked since it last was, it has one try left.
func (s *session[T]) expireLocked(it *item[T]) {
	it.overdue = true
	if it.inQueue == nil && it.rest == nil || it.retries.workedSince(s.witnessesLocked(it.key)) {
		return
	}
	if stop(it.rest); it.inQueue != nil {
		it.key.ready.Remove(it.inQueue)
	}
	it.inQueue, it.rest, s.expired = nil, nil, append(s.expired, it)
}

// witnessesLocked counts the calls that speak for a key. One host can be down
// while the others work, so for a real key those are its own items alone.
func (s *session[T]) witnessesLocked(k *keyQueue) witnesses {
	if k.name != "" {
		return witnesses{items: k.tally}
	}
	return witnesses{live: s.cfg.Calls().minus(s.tally), items: k.tally}
}

func (s *session[T]) troubleLocked() trouble {
	return trouble{calls: s.cfg.Calls().Failed, items: s.tally.Failed + s.refused}
}

func (s *session[T]) giveUp(it *item[T]) {
	defer s.update(func() { s.removeLocked(it) })
	s.cfg.GiveUp(it.ctx, it.value, it.retries.lastError())
}

func (s *session[T]) enqueueLocked(it *item[T]) {
	if it.inQueue = it.key.ready.PushBack(it); !it.key.hasTurn {
		s.endTurnLocked(it.key)
	}
}

// endTurnLocked sends a key to the back of the line, if it has more items.
func (s *session[T]) endTurnLocked(k *keyQueue) {
	if k.hasTurn = k.ready.Len() > 0; k.hasTurn {
		s.turns = append(s.turns, k)
	}
}

func (s *session[T]) removeLocked(it *item[T]) {
	s.items.Remove(it.inItems)
	stop(it.expiry)
	if s.countLocked(it.key, -1, 0); it.key.unfinished == 0 {
		stop(it.key.pause)
		delete(s.keys, it.key.name)
	}
}

// update makes a change under the lock, and has run look at it.
func (s *session[T]) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	s.wake()
}

// after is update, later.
func (s *session[T]) after(wait time.Duration, change func()) *time.Timer {
	return time.AfterFunc(wait, func() { s.update(change) })
}

func (s *session[T]) wake() {
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

func stop(timers ...*time.Timer) {
	for _, t := range timers {
		if t != nil {
			t.Stop()
		}
	}
}

func pop[T any](queue *[]*T) *T {
	first := (*queue)[0]
	(*queue)[0], *queue = nil, (*queue)[1:]
	return first
}
