package ledger

import (
	"context"
	_ "embed" // for the script
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

//go:embed ledger.lua
var source string

// Millis is a duration, or a reading of Redis's clock, in milliseconds.
type Millis int64

// Ceil converts d, rounding up.
func Ceil(d time.Duration) Millis { return Millis((d-1)/time.Millisecond + 1) }

// Duration converts m.
func (m Millis) Duration() time.Duration { return time.Duration(m) * time.Millisecond }

// Terms are what a replica was configured with.
type Terms struct {
	ID        string `json:"id"` // new for each Join
	Name      string `json:"name"`
	Total     int    `json:"total"`
	Reserve   int    `json:"reserve"` // set aside for the floors of all replicas
	WantFloor int    `json:"wantFloor"`
	Lease     Millis `json:"lease"`
	Grace     Millis `json:"grace"` // 0 for none
	Timeout   Millis `json:"timeout"`
}

// Grant is what a replica may use. It sends back the one in force with each
// request, which confirms a lower share and restores a ledger that was lost.
type Grant struct {
	Share     int    `json:"share"`     // until the lease lapses; includes Standing and Floor
	Standing  int    `json:"standing"`  // on top of Floor, until the grace is over
	Floor     int    `json:"floor"`     // for good
	Ends      Millis `json:"ends"`      // when the ledger may forget Share; 0 before the replica has joined
	Heard     int64  `json:"heard"`     // the Seq that it answers; a ledger that lacks it has lost state
	Since     Millis `json:"since"`     // the last loss of state that the ledger knew of
	Span      Millis `json:"span"`      // the longest lease plus timeout in the fleet
	GraceSpan Millis `json:"graceSpan"` // the longest grace plus timeout
}

// Request renews a lease. Its sender promises to run no more calls than Share or
// Running, whichever is higher, until it gets the reply to this or a later one.
type Request struct {
	Terms
	Grant
	Seq      int64    `json:"seq"`                // rises with each request
	Running  int      `json:"running"`            // counted after Grant came into force
	Need     int      `json:"need"`               // slots that it could use now
	Usual    *float64 `json:"usual,omitempty"`    // its average need; nil asks for no standing share
	Limit    int      `json:"limit"`              // the most that it could ever use
	Left     bool     `json:"left,omitempty"`     // this is its last request
	Uncached bool     `json:"uncached,omitempty"` // set by Exchange: the server did not have the script
}

// Reply answers a Request.
type Reply struct {
	Grant
	ID     string `json:"id"`
	Seq    int64  `json:"seq"`
	Frozen Millis `json:"frozen"` // how much longer nothing new is granted
	Renew  Millis `json:"renew"`  // when to send the next request
	Pause  Millis `json:"pause"`  // how long to leave between two that ask for more
	Fleet  struct {
		Total   int `json:"total"`
		Held    int `json:"held"`
		Running int `json:"running"`
	} `json:"fleet"`
}

// Ledger is the way to one fleet's key.
type Ledger struct {
	client redis.Scripter
	key    string
	script *redis.Script
}

// New returns the ledger at key.
func New(client redis.Scripter, key string) *Ledger {
	// The comment gives each fleet a script of its own, so that each finds it
	// missing after a restart, and not only the first to ask.
	return &Ledger{client, key, redis.NewScript(fmt.Sprintf("%s-- %q", source, key))}
}

// Exchange sends req. Whether it gets there once, several times, late or never,
// the ledger stays right.
func (l *Ledger) Exchange(ctx context.Context, req Request) (Reply, error) {
	text, err := l.run(ctx, req)
	if hasCode(err, "NOSCRIPT") {
		req.Uncached = true
		text, err = l.run(ctx, req)
	}
	if err != nil {
		return Reply{}, err
	}
	var reply Reply
	if err := json.Unmarshal([]byte(text), &reply); err != nil {
		return Reply{}, fmt.Errorf("unreadable reply: %w", err)
	}
	if reply.ID != req.ID || reply.Seq != req.Seq {
		return Reply{}, errors.New("the reply is to another request")
	}
	return reply, nil
}

func (l *Ledger) run(ctx context.Context, req Request) (string, error) {
	arg, err := json.Marshal(req)
	if err != nil {
		return "", err
	}
	eval := l.script.EvalSha
	if req.Uncached {
		eval = l.script.Eval
	}
	return eval(ctx, l.client, []string{l.key}, arg).Text()
}

// Refused reports whether err is the script's refusal, which asking again will not change.
func Refused(err error) bool { return hasCode(err, "FLEET") }

func hasCode(err error, code string) bool {
	return err != nil && strings.HasPrefix(strings.TrimPrefix(err.Error(), "ERR "), code)
}
