package bulkheadredis_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"os/signal"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/contrib/bulkheadredis"
	"github.com/bulkhead/bulkhead/internal/testenv"
)

// processEnv holds a processSpec, and makes the test binary a replica.
const processEnv = "BULKHEAD_TEST_REPLICA"

type processSpec struct {
	ID, Provider, Redis            string // without Redis it joins no fleet
	Limit, Total                   int
	Lease, Grace, Timeout, MaxWait time.Duration

	// With a Rate it offers that load for Span, and prints its Stats. Without, it
	// keeps Limit callers at work until SIGTERM.
	Rate float64
	Seed uint64
	Span time.Duration
}

func processMain(text string) {
	must := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	var spec processSpec
	must(json.Unmarshal([]byte(text), &spec))
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	time.AfterFunc(spec.Span+5*time.Minute, func() { log.Fatal("orphaned") })

	b := newBulkhead(bulkhead.Config{Limit: spec.Limit, Timeout: spec.Timeout, MaxWait: spec.MaxWait})
	if spec.Redis != "" {
		m, err := bulkheadredis.Join(ctx, redis.NewClient(&redis.Options{Addr: spec.Redis}), b,
			bulkheadredis.Config{Name: fleetName, Total: spec.Total, Lease: spec.Lease, Grace: spec.Grace})
		must(err)
		defer func() { must(m.Leave(context.Background())) }()
	}
	guarded := bulkhead.NewClient(b, nil)
	call := func(d time.Duration) error {
		return get(guarded, fmt.Sprintf("%s/call/%s/%v", spec.Provider, spec.ID, d))
	}

	if spec.Rate > 0 {
		must(get(http.DefaultClient, spec.Provider+"/ready"))
		arrive(ctx, spec.Seed, spec.Rate, spec.Span, func() { _ = call(loadCall) })
		must(json.NewEncoder(os.Stdout).Encode(b.Stats()))
		return
	}
	for range spec.Limit {
		go func() { // goes on calling during Leave
			for {
				if call(100*time.Millisecond+rand.N(500*time.Millisecond)) != nil {
					time.Sleep(50 * time.Millisecond)
				}
			}
		}()
	}
	<-ctx.Done()
}

func get(client *http.Client, url string) error {
	resp, err := client.Get(url)
	if err != nil {
		return err
	}
	return resp.Body.Close()
}

// provider is the dependency. It finishes a call even if the caller has gone.
type provider struct {
	meter
	url   string
	ready sync.WaitGroup // a barrier for the replicas that offer a fixed load
	by    sync.Map       // a *meter for each replica
}

func startProvider(t *testing.T) *provider {
	p, mux := new(provider), http.NewServeMux()
	p.ready.Add(loadReplicas)
	mux.HandleFunc("/call/{replica}/{takes}", func(_ http.ResponseWriter, r *http.Request) {
		takes, _ := time.ParseDuration(r.PathValue("takes"))
		own := p.of(r.PathValue("replica"))
		own.add(1, 0)
		defer own.add(-1, 1)
		p.serve(takes)
	})
	mux.HandleFunc("/ready", func(http.ResponseWriter, *http.Request) {
		p.ready.Done()
		p.ready.Wait()
	})
	server := httptest.NewServer(mux)
	t.Cleanup(func() { _ = server.Config.Close() }) // server.Close would wait for a barrier that failed
	p.url = server.URL
	return p
}

func (p *provider) of(replica string) *meter {
	m, _ := p.by.LoadOrStore(replica, new(meter))
	return m.(*meter)
}

// startProcess runs a replica, which stop ends with the signal.
func startProcess(t *testing.T, spec processSpec, stdout io.Writer, signal os.Signal) (stop func()) {
	t.Helper()
	text, err := json.Marshal(spec)
	require.NoError(t, err)
	self, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.Command(self)
	cmd.Env, cmd.Stdout = append(os.Environ(), processEnv+"="+string(text)), stdout
	return testenv.Start(t, cmd, signal)
}
