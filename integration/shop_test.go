//go:build unix

package integration_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"time"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverdatabasesql"

	"github.com/bulkhead/bulkhead"
)

func init() { roles["shop"] = runShop }

// shop has each order checked by a KYC service: at once if it can, and
// otherwise from a durable queue.
type shop struct {
	river.WorkerDefaults[checkOrder]
	db     *sql.DB
	queue  *river.Client[*sql.Tx]
	kyc    *bulkhead.Bulkhead
	client *http.Client
	kycURL string
}

type checkOrder struct{ ID string }

func (checkOrder) Kind() string { return "check_order" }

func (s *shop) place(ctx context.Context, order checkOrder) (status string, err error) {
	return bulkhead.Call(ctx, s.kyc,
		func(ctx context.Context) (string, error) { return "checked", s.check(ctx, order) },
		func(ctx context.Context, _ error) (string, error) {
			_, err := s.queue.Insert(ctx, order, nil) // committed before the customer hears "pending"
			return "pending", err
		})
}

func (s *shop) Work(ctx context.Context, job *river.Job[checkOrder]) error {
	err := s.kyc.Do(s.kyc.WithPriority(ctx, bulkhead.Background), func(ctx context.Context) error {
		return s.check(ctx, job.Args)
	})
	if errors.Is(err, bulkhead.ErrRejected) {
		return river.JobSnooze(time.Second) // uses up no attempt
	}
	return err
}

func (s *shop) check(ctx context.Context, order checkOrder) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, s.kycURL+"/"+order.ID, nil)
	if err != nil {
		return err
	}
	resp, err := s.client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("kyc: %s", resp.Status)
	}
	_, err = s.db.ExecContext(ctx, "INSERT INTO checked VALUES ($1) ON CONFLICT DO NOTHING", order.ID)
	return err
}

func (s *shop) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	status, err := s.place(r.Context(), checkOrder{ID: r.URL.Path[1:]})
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	_, _ = io.WriteString(w, status)
}

const shopSlots = 2

// runShop is the process that the test kills.
func runShop() (err error) {
	s := &shop{kyc: newBulkhead(bulkhead.Config{Limit: shopSlots, Reserved: 1}), kycURL: os.Getenv("SHOP_KYC")}
	s.client = bulkhead.NewClient(s.kyc, nil)
	if s.db, err = sql.Open("pgx", os.Getenv("SHOP_DATABASE")); err != nil {
		return err
	}
	workers := river.NewWorkers()
	river.AddWorker(workers, s)
	s.queue, err = river.NewClient(riverdatabasesql.New(s.db), &river.Config{
		Workers: workers,
		// More workers than Background calls have slots would only snooze.
		Queues:            map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: 1}},
		FetchCooldown:     10 * time.Millisecond,
		FetchPollInterval: 50 * time.Millisecond,
		// By default a job that was running in a crash waits an hour.
		JobTimeout:           5 * time.Second,
		RescueStuckJobsAfter: 6 * time.Second,
	})
	if err != nil {
		return err
	}
	if err := s.queue.Start(context.Background()); err != nil {
		return err
	}
	go func() { // the test holds the other end, so this process cannot outlive it
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}()
	return http.ListenAndServe(os.Getenv("SHOP_ADDR"), s)
}
