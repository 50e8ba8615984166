package bulkheadredis_test

import (
	"context"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead/contrib/bulkheadredis/internal/redistest"
)

const faultTotal = 6

// deployment is replica processes that each want the whole total, all the time.
type deployment struct {
	t        *testing.T
	redis    *redistest.Server
	provider *provider
}

type process struct {
	*proxy
	stop func()
}

func (d *deployment) start(id string, signal os.Signal) process {
	p := startProxy(d.t, d.redis.Addr)
	return process{p, startProcess(d.t, processSpec{
		ID: id, Provider: d.provider.url, Redis: p.addr, Limit: faultTotal, Total: faultTotal,
		Lease: 2 * time.Second, Grace: 4 * time.Second, Timeout: 2 * time.Second, MaxWait: 100 * time.Millisecond,
	}, nil, signal)}
}

// awaitSplit waits until the provider sees the whole total, evenly from these replicas.
func (d *deployment) awaitSplit(ids ...string) {
	d.t.Helper()
	require.Eventually(d.t, func() bool {
		for _, id := range ids {
			if running, _, _ := d.provider.of(id).read(); running != faultTotal/len(ids) {
				return false
			}
		}
		return true
	}, time.Minute, 5*time.Millisecond, "the total did not settle on %v", ids)
}

// isolate has a fault last until the replica's slots have gone to another.
func isolate(newFault func(healed <-chan struct{}) fault) func(*deployment) {
	return func(d *deployment) {
		a := d.start("a", os.Kill)
		d.awaitSplit("a")
		faulty, heal := context.WithCancel(d.t.Context())
		defer heal()
		f := newFault(faulty.Done())
		a.fault.Store(&f)
		d.start("b", os.Kill)
		d.awaitSplit("b")
		a.fault.Store(nil)
		heal()
		d.awaitSplit("a", "b")
	}
}

// restartRedis restarts it while the one replica that holds slots cannot say so.
func restartRedis(fromSnapshot bool) func(*deployment) {
	return func(d *deployment) {
		first := d.start("first", syscall.SIGTERM)
		d.awaitSplit("first")
		first.stop()
		if fromSnapshot {
			require.NoError(d.t, d.redis.Client.Save(d.t.Context()).Err())
		}
		a := d.start("a", os.Kill)
		d.awaitSplit("a")
		a.fault.Store(new(fault(cutConnections)))
		d.redis.Kill()
		d.redis.Run()
		require.Equal(d.t, fromSnapshot, d.redis.Client.Exists(d.t.Context(), fleetKey).Val() == 1)
		d.start("b", os.Kill)
		d.awaitSplit("b")
		a.fault.Store(nil)
		d.awaitSplit("a", "b")
	}
}

func TestProviderNeverSeesMoreThanTheTotal(t *testing.T) {
	together(t, map[string]func(*deployment){
		"kill -9": func(d *deployment) {
			a := d.start("a", os.Kill)
			d.start("b", os.Kill)
			d.start("c", os.Kill)
			d.awaitSplit("a", "b", "c")
			a.stop()
			d.awaitSplit("b", "c")
		},
		"rolling deploy": func(d *deployment) {
			a, b := d.start("a", syscall.SIGTERM), d.start("b", syscall.SIGTERM)
			d.awaitSplit("a", "b")
			d.start("new-a", os.Kill)
			d.awaitSplit("a", "b", "new-a")
			d.start("new-b", os.Kill)
			a.stop()
			d.awaitSplit("b", "new-a", "new-b")
			b.stop()
			d.awaitSplit("new-a", "new-b")
		},
		"Redis restarts empty":           restartRedis(false),
		"Redis restarts from a snapshot": restartRedis(true),
		"hung connection":                isolate(hangConnections),
		"cut connection":                 isolate(func(<-chan struct{}) fault { return cutConnections }),
		"lost replies":                   isolate(func(<-chan struct{}) fault { return loseReplies }),
		"repeated replies":               isolate(func(<-chan struct{}) fault { return repeatReplies() }),
	}, func(t *testing.T, scenario func(*deployment)) {
		d := &deployment{t, redistest.Start(t), startProvider(t)}
		scenario(d)
		_, peak, _ := d.provider.read()
		assert.Equal(t, faultTotal, peak)
	})
}
