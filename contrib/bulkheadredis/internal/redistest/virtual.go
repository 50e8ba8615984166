package redistest

import (
	"context"
	_ "embed" // for the released script
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
)

// released is the script of the first release, which may share a key with today's.
//
//go:embed released.lua
var released string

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
	scripts map[string]*redis.Script // with the prelude, by the SHA-1 that clients know
	cached  map[string]bool          // those that the present process has been given
	runID   int                      // from 1
	noInfo  bool
}

// Bubble runs test in a bubble, with a server of its own.
func Bubble(t *testing.T, test func(*testing.T, *Virtual)) {
	t.Helper()
	v := &Virtual{client: Start(t).Client, work: make(chan func()), done: make(chan struct{})}
	v.scripts = map[string]*redis.Script{}
	defer close(v.work)
	go func() {
		for fn := range v.work {
			fn()
			v.done <- struct{}{}
		}
	}()
	synctest.Test(t, func(t *testing.T) {
		v.t = t
		v.Restart()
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

// Restart makes the server pass for another process, with the same data and no scripts.
func (v *Virtual) Restart() {
	v.outside(func() { v.runID, v.cached = v.runID+1, map[string]bool{} })
}

// FailOver makes the server pass for another process, with the same data and scripts.
func (v *Virtual) FailOver() { v.outside(func() { v.runID++ }) }

// ForbidInfo keeps scripts from using INFO.
func (v *Virtual) ForbidInfo() { v.outside(func() { v.noInfo = true }) }

// Network carries one request to the server by calling deliver, any number of
// times and at any time, and returns what the client sees.
type Network func(deliver func() (any, error)) (any, error)

// Perfect is a network without delay or loss.
func Perfect(deliver func() (any, error)) (any, error) { return deliver() }

// Client returns a client that can only run scripts.
func (v *Virtual) Client(network Network) redis.UniversalClient {
	return &virtualClient{v: v, network: network}
}

// ReleasedClient is like Client, but runs the first release's script in place of
// any other. A member that uses it behaves as a replica of that release.
func (v *Virtual) ReleasedClient(network Network) redis.UniversalClient {
	return &virtualClient{v: v, network: network, released: true}
}

type virtualClient struct {
	redis.UniversalClient
	v        *Virtual
	network  Network
	released bool
}

var errNoScript = errors.New("NOSCRIPT No matching script")

func (c *virtualClient) EvalSha(_ context.Context, sha string, keys []string, args ...any) *redis.Cmd {
	if c.released {
		sha = "released"
	}
	var cached bool
	if c.v.outside(func() { cached = c.v.cached[sha] }); !cached {
		return redis.NewCmdResult(nil, errNoScript) // at once, so that an exchange is one trip on the network
	}
	return c.run(sha, "", keys, args[0])
}

func (c *virtualClient) Eval(_ context.Context, source string, keys []string, args ...any) *redis.Cmd {
	if c.released {
		return c.run("released", released, keys, args[0])
	}
	return c.run(redis.NewScript(source).Hash(), source, keys, args[0])
}

func (c *virtualClient) run(sha, source string, keys []string, arg any) *redis.Cmd {
	v := c.v
	return redis.NewCmdResult(c.network(func() (reply any, err error) {
		now := time.Now()
		v.outside(func() {
			if source != "" {
				v.scripts[sha], v.cached[sha] = redis.NewScript(prelude+source), true
			}
			if !v.cached[sha] {
				err = errNoScript
				return
			}
			args := []any{arg, now.UnixMicro()}
			if !v.noInfo {
				args = append(args, fmt.Sprintf("run_id:%d\r\nuptime_in_seconds:86400\r\n", v.runID))
			}
			reply, err = v.scripts[sha].Run(context.Background(), v.client, keys, args...).Result()
		})
		return reply, err
	}))
}
