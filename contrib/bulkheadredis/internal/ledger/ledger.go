// Package ledger is the Redis side of a fleet: one script that holds all the
// allocation rules, and the messages that replicas exchange with it.
package ledger

import (
	"context"
	_ "embed" // for the script
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
)

//go:embed ledger.lua
var source string

var script = redis.NewScript(source)

// Millis is a duration, or a reading of Redis's clock, in milliseconds.
type Millis int64

// Ceil converts d, rounding up.
func Ceil(d time.Duration) Millis { return Millis((d-1)/time.Millisecond + 1) }

// Duration converts m.
func (m Millis) Duration() time.Duration { return time.Duration(m) * time.Millisecond }

// Terms are what a replica was configured with.
type Terms struct {
	ID        string `json:"id"` // new for each Join
	Total     int    `json:"total"`
	Reserve   int    `json:"reserve"` // set aside for the floors of all replicas
	WantFloor int    `json:"wantFloor"`
	Lease     Millis `json:"lease"`
	Timeout   Millis `json:"timeout"`
}

// Grant is what a replica may use. It sends back the one in force with each
// request, which confirms a lower share and restores a ledger that was lost.
type Grant struct {
	Share int    `json:"share"` // until the lease lapses; includes Floor
	Floor int    `json:"floor"` // from then on
	Ends  Millis `json:"ends"`  // when the ledger may forget the replica; 0 before it has joined
	Span  Millis `json:"span"`  // the longest lease plus timeout in the fleet
}

// Request renews a lease. Its sender promises to run no more calls than Share or
// Running, whichever is higher, until it gets the reply to this or a later one.
type Request struct {
	Terms
	Grant
	Seq     int64 `json:"seq"`            // rises with each request
	Running int   `json:"running"`        // counted after Grant came into force
	Need    int   `json:"need"`           // slots that it could use now
	Limit   int   `json:"limit"`          // the most that it could ever use
	Left    bool  `json:"left,omitempty"` // this is its last request
}

// Reply answers a Request.
type Reply struct {
	Grant
	ID     string `json:"id"`
	Seq    int64  `json:"seq"`
	Frozen Millis `json:"frozen"` // how much longer nothing new is granted
	Renew  Millis `json:"renew"`  // when to send the next request
	Pause  Millis `json:"pause"`  // how long to leave between two that ask for more
}

// Exchange sends req to the ledger at key. Whether it gets there once, several
// times, late or never, the ledger stays right.
func Exchange(ctx context.Context, client redis.Scripter, key string, req Request) (Reply, error) {
	arg, err := json.Marshal(req)
	if err != nil {
		return Reply{}, err
	}
	text, err := script.Run(ctx, client, []string{key}, arg).Text()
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
