package main

import (
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"time"
)

// profile is a dependency's normal latency, and the bulkhead that it is given.
type profile struct {
	name    string
	latency time.Duration
	limit   int
	timeout time.Duration
}

// Indexes into profiles, and into every slice made from it.
const (
	payment = iota
	kyc
	notification
)

var profiles = [...]profile{
	payment:      {"payment", 150 * time.Millisecond, 20, 3 * time.Second},
	kyc:          {"kyc", 200 * time.Millisecond, 10, 10 * time.Second},
	notification: {"notification", 100 * time.Millisecond, 30, 2 * time.Second},
}

const slowdown = 40 // times its normal latency, for a dependency that is slow

// dependency is an HTTP server that takes its time, and counts the calls inside it.
type dependency struct {
	profile
	endpoint
	slow atomic.Bool

	mu         sync.Mutex
	open, peak int
}

// startDependency starts a server whose clock runs at the given speed.
func startDependency(p profile, speed int, listen network) *dependency {
	p.latency /= time.Duration(speed)
	p.timeout /= time.Duration(speed)
	d := &dependency{profile: p}
	d.endpoint = listen(d)
	return d
}

func (d *dependency) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	d.count(+1)
	defer d.count(-1)
	latency := d.latency
	if d.slow.Load() {
		latency *= slowdown
	}
	select {
	case <-time.After(latency):
		w.WriteHeader(http.StatusNoContent)
	case <-r.Context().Done():
		w.WriteHeader(http.StatusGatewayTimeout)
	}
}

func (d *dependency) count(change int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.open += change
	d.peak = max(d.peak, d.open)
}

func (d *dependency) concurrency() (now, peak int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.open, d.peak
}

// A network serves a handler. Tests have one in memory, to run in virtual time.
type network func(http.Handler) endpoint

type endpoint struct {
	url   string
	route func(*http.Transport) http.RoundTripper
	stop  func()
}

func loopback(h http.Handler) endpoint {
	server := httptest.NewServer(h)
	return endpoint{server.URL, func(t *http.Transport) http.RoundTripper { return t }, server.Close}
}
