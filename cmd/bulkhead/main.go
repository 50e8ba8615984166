// Command bulkhead shows what a bulkhead prevents, and works out how large one
// should be.
//
//	bulkhead demo
//	bulkhead demo -serve
//	bulkhead size -rate 5 -p99 4s -ceiling 50
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
)

const usage = `Usage:
  bulkhead demo                  compare one shared pool with bulkheads
  bulkhead demo -serve           watch the dashboard under live traffic
  bulkhead size -rate 5 -p99 4s  work out a limit

Add -h to a command for its flags.
`

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	status := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	os.Exit(status)
}

// A command is set up by its flags.
type command interface {
	define(*flag.FlagSet)
	check(typed map[string]bool) error // an error here is the user's
	run(context.Context, io.Writer) error
}

// run returns the exit status: 2 for bad input, 1 for a failure, otherwise 0.
func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	if len(args) == 0 {
		fmt.Fprint(stderr, usage)
		return 2
	}
	var cmd command
	switch args[0] {
	case "demo":
		cmd = &demo{network: loopback}
	case "size":
		cmd = &size{}
	case "help", "-h", "-help", "--help":
		fmt.Fprint(stdout, usage)
		return 0
	default:
		fmt.Fprintf(stderr, "bulkhead: unknown command %q\n\n%s", args[0], usage)
		return 2
	}

	flags := flag.NewFlagSet("bulkhead "+args[0], flag.ContinueOnError)
	switch err := parse(cmd, flags, args[1:]); {
	case errors.Is(err, flag.ErrHelp):
		printUsage(stdout, flags)
		return 0
	case err != nil:
		fmt.Fprintf(stderr, "%s: %v\n\n", flags.Name(), err)
		printUsage(stderr, flags)
		return 2
	}

	switch err := cmd.run(ctx, stdout); {
	case ctx.Err() != nil:
		fmt.Fprintln(stdout, "\nInterrupted.")
	case err != nil:
		fmt.Fprintf(stderr, "%s: %v\n", flags.Name(), err)
		return 1
	}
	return 0
}

func parse(cmd command, flags *flag.FlagSet, args []string) error {
	flags.SetOutput(io.Discard) // run reports every kind of bad input in one way
	cmd.define(flags)
	if err := flags.Parse(args); err != nil {
		return err
	}
	if flags.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q", flags.Arg(0))
	}
	typed := map[string]bool{}
	flags.Visit(func(f *flag.Flag) { typed[f.Name] = true })
	return cmd.check(typed)
}

func printUsage(w io.Writer, flags *flag.FlagSet) {
	fmt.Fprintf(w, "Usage: %s [flags]\n", flags.Name())
	flags.SetOutput(w)
	flags.PrintDefaults()
}
