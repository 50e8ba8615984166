package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	"time"
)

// The scenario, before it is sped up.
const (
	slowFrom  = 5 * time.Second
	runLength = 28 * time.Second
)

// demo is the command that shows one slow dependency among healthy ones.
type demo struct {
	network network
	speed   int

	serve  bool
	port   uint
	length time.Duration
}

func (d *demo) define(flags *flag.FlagSet) {
	d.speed, d.length = 5, 10*time.Minute
	flags.Func("speed", "run the comparison this many `times` faster than life (default 5)", into(&d.speed, parseCount))
	flags.BoolVar(&d.serve, "serve", false, "show the dashboard under live traffic, in place of the comparison")
	flags.UintVar(&d.port, "port", 0, "loopback `port` for -serve (default: any free one)")
	flags.Func("for", "`time` after which -serve ends (default 10m)", into(&d.length, parseDuration))
}

func (d *demo) check(typed map[string]bool) error {
	switch {
	case d.serve && typed["speed"]:
		return errors.New("-speed does not go with -serve, which runs in real time")
	case !d.serve && (typed["port"] || typed["for"]):
		return errors.New("-port and -for need -serve")
	case d.speed > 20:
		return errors.New("-speed must not exceed 20, or the demo measures only this machine")
	case d.port > math.MaxUint16:
		return errors.New("-port must not exceed 65535")
	default:
		return nil
	}
}

func (d *demo) run(ctx context.Context, w io.Writer) error {
	if d.serve {
		return d.serveDashboard(ctx, w)
	}
	return d.compare(ctx, w)
}

// compare sends the same traffic through one shared pool, then through bulkheads.
func (d *demo) compare(ctx context.Context, w io.Writer) error {
	fmt.Fprintf(w, "A service calls three HTTP dependencies on loopback, each %d times a second.\n\n", rate)
	for _, p := range profiles {
		fmt.Fprintf(w, "  %-12s  takes %v, timeout %3v, bulkhead of %d\n", p.name, p.latency, p.timeout, p.limit)
	}
	fmt.Fprintf(w, "\nAfter %v, KYC becomes %d times slower. The other two stay healthy.\n", slowFrom, slowdown)
	fmt.Fprintf(w, "The clock runs at %d× speed; all times shown are scaled back.\n", d.speed)

	fmt.Fprintf(w, "\nThrough one shared pool of %d:\n", sharedPoolSize)
	shared, err := d.play(ctx, w, sharedPool())
	if err != nil {
		return err
	}
	fmt.Fprintln(w, "\nThrough a bulkhead each:")
	isolated, err := d.play(ctx, w, new(bulkheads).connect)
	if err != nil {
		return err
	}
	return printComparison(w, shared, isolated)
}

// play runs the scenario against fresh dependencies.
func (d *demo) play(ctx context.Context, w io.Writer, connect func(*dependency) caller) (*service, error) {
	s := startService(d.speed, d.network, connect)
	defer s.stop()
	return s, s.send(ctx, newProgress(w), runLength, func(at time.Duration) bool { return at >= slowFrom })
}

func printComparison(w io.Writer, shared, isolated *service) error {
	const row = "%-12s  %-12s  %9v  %8v  %6v  %6v  %14v\n"
	fmt.Fprintf(w, "\n"+row, "mode", "dependency", "succeeded", "rejected", "failed", "p99", "peak at server")
	printRows := func(mode string, s *service) {
		for i := range s.lanes {
			l := &s.lanes[i]
			o, p99 := l.tally.outcomes(), fmt.Sprintf("%.2fs", l.tally.p99().Seconds())
			_, peak := l.concurrency()
			fmt.Fprintf(w, row, mode, l.name, o.succeeded, o.rejected, o.failed, p99, peak)
		}
	}
	printRows("shared pool", shared)
	printRows("bulkheads", isolated)

	before, after := shared.lanes[payment].tally.outcomes(), isolated.lanes[payment].tally.outcomes()
	_, err := fmt.Fprintf(w, "\nOf %d payments, the shared pool lost %d and bulkheads lost %d.\n"+
		"Rejected: turned away at once. Failed: timeout or error. p99: of all calls.\n"+
		"A server hears of a timeout a moment late, so its peak can pass the limit.\n",
		before.succeeded+before.lost(), before.lost(), after.lost())
	return err
}
