package redistest

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
)

// prelude goes before a script, and answers its TIME and INFO from two extra arguments.
const prelude = `
local real = redis
local redis = {
  error_reply = real.error_reply,
  pcall = function() return ARGV[3] end,
  call = function(command, ...)
    if command == 'TIME' then return {math.floor(ARGV[2] / 1e6), ARGV[2] % 1e6} end
    return real.call(command, ...)
  end,
}
`

// Virtual is a real server as seen from a testing/synctest bubble. Scripts run
// unchanged, but on the bubble's clock, which stands still meanwhile.
type Virtual struct {
	t      *testing.T
	client *redis.Client

	// A socket cannot be used on the bubble's clock, so a goroutine outside does it.
	mu   sync.Mutex
	work chan func()
	done chan struct{}

	// That goroutine's own.
	script  *redis.Script
	runID   int // from 1
	started time.Time
}

// Bubble runs test in a bubble, with a server that has been up for a day.
func Bubble(t *testing.T, test func(*testing.T, *Virtual)) {
	t.Helper()
	v := &Virtual{client: Start(t).Client, work: make(chan func()), done: make(chan struct{})}
	defer close(v.work)
	go func() {
		for fn := range v.work {
			fn()
			v.done <- struct{}{}
		}
	}()
	synctest.Test(t, func(t *testing.T) {
		v.t = t
		v.Replace(24 * time.Hour)
		test(t, v)
	})
}

func (v *Virtual) outside(fn func()) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.work <- fn
	<-v.done
}

// Do runs a command that must succeed.
func (v *Virtual) Do(args ...any) (cmd *redis.Cmd) {
	v.outside(func() { cmd = v.client.Do(context.Background(), args...) })
	require.NoError(v.t, cmd.Err())
	return cmd
}

// Replace makes the server pass for another process, with the same data.
func (v *Virtual) Replace(uptime time.Duration) {
	started := time.Now().Add(-uptime)
	v.outside(func() { v.runID, v.started = v.runID+1, started })
}

// Network carries one request to the server by calling deliver, any number of
// times and at any time, and returns what the client sees.
type Network func(deliver func() (any, error)) (any, error)

// Perfect is a network without delay or loss.
func Perfect(deliver func() (any, error)) (any, error) { return deliver() }

// Client returns a client that can only run scripts.
func (v *Virtual) Client(network Network) redis.UniversalClient {
	return &virtualClient{v: v, network: network}
}

type virtualClient struct {
	redis.UniversalClient
	v       *Virtual
	network Network
}

// EvalSha makes the caller hand over the script's source.
func (c *virtualClient) EvalSha(context.Context, string, []string, ...any) *redis.Cmd {
	return redis.NewCmdResult(nil, redis.ErrNoScript)
}

func (c *virtualClient) Eval(_ context.Context, source string, keys []string, args ...any) *redis.Cmd {
	v := c.v
	return redis.NewCmdResult(c.network(func() (reply any, err error) {
		now := time.Now()
		v.outside(func() {
			if v.script == nil {
				v.script = redis.NewScript(prelude + source)
			}
			info := fmt.Sprintf("run_id:%d\r\nuptime_in_seconds:%d\r\n", v.runID, now.Unix()-v.started.Unix())
			reply, err = v.script.Run(context.Background(), v.client, keys, args[0], now.UnixMicro(), info).Result()
		})
		return reply, err
	}))
}
