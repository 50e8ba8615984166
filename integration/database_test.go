//go:build unix

package integration_test

import (
	"context"
	"database/sql"
	"errors"
	"flag"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
)

var loadFor = flag.Duration("load", 0, "measure a shared database pool for this long")

func guardDatabase(db *sql.DB) *bulkhead.Bulkhead {
	db.SetMaxOpenConns(10)
	db.SetMaxIdleConns(10)
	database := bulkhead.MustNew(bulkhead.Config{
		Name:     "postgres",
		Limit:    10, // as the pool, so that nobody waits unseen in database/sql
		Reserved: 3,
		MaxWait:  250 * time.Millisecond,
		Timeout:  10 * time.Second,
	})
	return database
}

func userName(ctx context.Context, database *bulkhead.Bulkhead, db *sql.DB, id int) (name string, err error) {
	err = database.Do(ctx, func(ctx context.Context) error {
		return db.QueryRowContext(ctx, "SELECT name FROM users WHERE id = $1", id).Scan(&name)
	})
	return name, err
}

func runJob(ctx context.Context, database *bulkhead.Bulkhead, db *sql.DB, query string) error {
	return database.Do(database.WithPriority(ctx, bulkhead.Background), func(ctx context.Context) error {
		_, err := db.ExecContext(ctx, query)
		return err
	})
}

// sharing is one way for jobs and users to share a pool, and what came of it.
type sharing struct {
	name        string
	db          *sql.DB
	jobs, users *bulkhead.Bulkhead

	asked, served, jobsDone atomic.Int32
	took                    time.Duration
}

func (s *sharing) servedShare() float64   { return float64(s.served.Load()) / float64(s.asked.Load()) }
func (s *sharing) jobsPerSecond() float64 { return float64(s.jobsDone.Load()) / s.took.Seconds() }

// load runs 20 workers beside 25 user queries a second, which arrive at random
// and have a second to finish.
func (s *sharing) load(t *testing.T) {
	var workers, users sync.WaitGroup
	start := time.Now()
	for range 20 {
		workers.Go(func() {
			for time.Since(start) < *loadFor {
				if err := runJob(t.Context(), s.jobs, s.db, "SELECT pg_sleep(2)"); errors.Is(err, bulkhead.ErrRejected) {
					<-time.After(50 * time.Millisecond)
				} else if assert.NoError(t, err) {
					s.jobsDone.Add(1)
				}
			}
		})
	}
	users.Go(func() {
		arrivals := rand.New(rand.NewPCG(1, 2))
		for at := time.Duration(0); at < *loadFor; at += time.Duration(arrivals.ExpFloat64() / 25 * float64(time.Second)) {
			<-time.After(time.Until(start.Add(at)))
			s.asked.Add(1)
			users.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				defer cancel()
				if name, err := userName(ctx, s.users, s.db, 1); err == nil && name == "first" {
					s.served.Add(1)
				}
			})
		}
	})
	workers.Wait()
	s.took = time.Since(start)
	users.Wait()
}

// warm opens all of a pool's connections.
func warm(t *testing.T, db *sql.DB) {
	for range db.Stats().MaxOpenConnections {
		conn, err := db.Conn(t.Context())
		require.NoError(t, err)
		defer func() { require.NoError(t, conn.Close()) }()
	}
}

func startWithUsers(t *testing.T) (dsn string) {
	dsn = startPostgres(t)
	_, err := openDB(t, dsn).ExecContext(t.Context(), "CREATE TABLE users AS SELECT 1 AS id, 'first' AS name")
	require.NoError(t, err)
	return dsn
}

func TestJobsLeaveUsersTheirPartOfAPostgresPool(t *testing.T) {
	t.Parallel()
	dsn := startWithUsers(t)
	gate, err := openDB(t, dsn).BeginTx(t.Context(), nil)
	require.NoError(t, err)
	_, err = gate.ExecContext(t.Context(), "SELECT pg_advisory_xact_lock(1)")
	require.NoError(t, err)

	db := openDB(t, dsn)
	database := guardDatabase(db)
	require.NoError(t, database.Update(func(c *bulkhead.Config) { c.Timeout = time.Hour }))
	jobs := make(chan error, 20)
	for range cap(jobs) {
		go func() { jobs <- runJob(t.Context(), database, db, "SELECT pg_advisory_xact_lock_shared(1)") }()
	}
	for range 13 {
		require.ErrorIs(t, <-jobs, bulkhead.ErrRejected)
	}

	name, err := userName(t.Context(), database, db, 1)
	require.NoError(t, err)
	assert.Equal(t, "first", name)
	_, err = userName(t.Context(), database, db, 2)
	assert.ErrorIs(t, err, sql.ErrNoRows)
	assert.Equal(t, 7, database.Stats().InFlight)

	require.NoError(t, gate.Commit())
	for range 7 {
		assert.NoError(t, <-jobs)
	}
	assert.Zero(t, db.Stats().WaitCount, "more than 10 calls were admitted")
	assert.Zero(t, database.Stats().Failed, "a missing row is not the database's failure")
}

// TestMeasureSharedPostgresPool runs in real time, so it needs a quiet machine.
func TestMeasureSharedPostgresPool(t *testing.T) {
	if *loadFor == 0 {
		t.Skip("give -load to measure")
	}
	dsn := startWithUsers(t)
	share := func(name string) *sharing {
		db := openDB(t, dsn)
		database := guardDatabase(db)
		warm(t, db)
		return &sharing{name: name, db: db, jobs: database, users: database}
	}
	unlimited := newBulkhead(bulkhead.Config{Limit: bulkhead.MaxLimit})
	pool, capped, reserved := share("the pool alone"), share("jobs capped at 3"), share("Reserved: 3")
	pool.jobs, pool.users = unlimited, unlimited
	capped.jobs, capped.users = newBulkhead(bulkhead.Config{Limit: 3, MaxWait: time.Second, MaxQueue: 20}), unlimited

	all := []*sharing{pool, capped, reserved}
	var wg sync.WaitGroup
	for _, s := range all {
		wg.Go(func() { s.load(t) })
	}
	wg.Wait()
	for _, s := range all {
		t.Logf("%-16s users served %d of %d (%.1f%%), %.2f jobs/s, %d waits in database/sql",
			s.name, s.served.Load(), s.asked.Load(), 100*s.servedShare(), s.jobsPerSecond(), s.db.Stats().WaitCount)
	}

	assert.GreaterOrEqual(t, reserved.servedShare(), 0.99)
	assert.GreaterOrEqual(t, reserved.jobsPerSecond(), 2*capped.jobsPerSecond())
	assert.Zero(t, reserved.db.Stats().WaitCount, "more than 10 calls were admitted")
	assert.Less(t, pool.servedShare(), 0.9, "the load is too light to prove anything")
}
