// Command checkout is a small order service with a bulkhead for each of its six
// dependencies, and an answer for when each is full. It starts stand-ins for
// them, so it needs no set-up.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/contrib/bulkheadconfig"
)

// grace covers the longest order under the timeouts in service.go: every step and
// every undo timing out.
const grace = 45 * time.Second

func main() {
	addr := flag.String("addr", "127.0.0.1:8080", "`address` to listen on")
	settings := flag.String("settings", "bulkheads.yaml", "settings `file`, which may be edited while the service runs")
	slow := flag.String("slow", "", "`dependency` to slow down: "+strings.Join(dependencies, ", "))
	flag.Parse()
	if flag.NArg() > 0 || *slow != "" && !slices.Contains(dependencies, *slow) {
		fmt.Fprintf(os.Stderr, "checkout: unknown argument or dependency in %q\n", os.Args[1:])
		flag.Usage()
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second Ctrl-C ends it at once
	if err := run(ctx, *addr, *settings, *slow, slog.Default()); err != nil {
		fmt.Fprintln(os.Stderr, "checkout:", err)
		os.Exit(1)
	}
}

// run serves orders until ctx ends, and then shuts down gracefully.
func run(ctx context.Context, addr, settings, slow string, log *slog.Logger) error {
	backend := httptest.NewServer(standIns(slow))
	defer backend.Close()
	locate := func(name string) (string, *bulkhead.ClientOptions) { return backend.URL + "/" + name, nil }
	review := func(o order, why error) { log.Warn("order needs review", "order", o.ID, "why", why) }
	s, err := newService(locate, review, log)
	if err != nil {
		return err
	}
	if err := bulkheadconfig.Watch(ctx, s.bulkheads, settings); err != nil {
		return err
	}

	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	url := "http://" + listener.Addr().String()
	log.Info("taking orders", "url", url+"/orders", "dashboard", url+"/debug/bulkheads", "settings", settings)
	server := &http.Server{Handler: s.handler(), ReadTimeout: 5 * time.Second}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err = <-failed:
	case <-ctx.Done():
	}

	log.Info("shutting down", "unvalidated", s.unvalidated.Len())
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), grace)
	defer cancel()
	return errors.Join(err, s.shutdown(ctx, server))
}
