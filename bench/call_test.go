package bench

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/failsafe-go/failsafe-go"
	fsbulkhead "github.com/failsafe-go/failsafe-go/bulkhead"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
)

var background = context.Background()

func answer(ctx context.Context) (int, error) { return 42, ctx.Err() }

// listen asks for the context's channel, as code that does I/O will.
func listen(ctx context.Context) (int, error) {
	select {
	case <-ctx.Done():
		return 0, ctx.Err()
	default:
		return 42, nil
	}
}

func expect(b *testing.B, call guarded) {
	if n, err := call(); n != 42 || err != nil {
		b.Errorf("got %d, %v", n, err)
	}
}

func serial(call guarded) func(*testing.B) {
	return func(b *testing.B) {
		for b.Loop() {
			expect(b, call)
		}
	}
}

func parallel(call guarded) func(*testing.B) {
	return func(b *testing.B) {
		b.RunParallel(func(pb *testing.PB) {
			for pb.Next() {
				expect(b, call)
			}
		})
	}
}

func withoutTimeout(b *testing.B, run func(guarded) func(*testing.B), fn work) {
	b.Run("bulkhead", run(viaBulkhead(background, 0, fn)))
	b.Run("failsafe", run(viaFailsafe(background, 0, fn)))
	b.Run("gobreaker", run(viaGobreaker(background, fn)))
	b.Run("records", run(viaRecords(background, fn)))
}

func withTimeout(ctx context.Context, b *testing.B, fn work) {
	b.Run("floor", serial(viaFloor(ctx, time.Minute, fn)))
	b.Run("bulkhead", serial(viaBulkhead(ctx, time.Minute, fn)))
	b.Run("failsafe", serial(viaFailsafe(ctx, time.Minute, fn)))
}

func BenchmarkCallFloor(b *testing.B)     { serial(viaFloor(background, 0, answer))(b) }
func BenchmarkCall(b *testing.B)          { withoutTimeout(b, serial, answer) }
func BenchmarkCallParallel(b *testing.B)  { withoutTimeout(b, parallel, answer) }
func BenchmarkCallListening(b *testing.B) { withoutTimeout(b, serial, listen) }
func BenchmarkCallTimeout(b *testing.B)   { withTimeout(background, b, answer) }

// BenchmarkCallTimeoutListening is the usual call in a server: a context that
// can be canceled, a timeout, and a function that waits on them.
func BenchmarkCallTimeoutListening(b *testing.B) { withTimeout(b.Context(), b, listen) }

func BenchmarkRejection(b *testing.B) {
	b.Run("bulkhead", func(b *testing.B) {
		full := ours(bulkhead.Config{Limit: 1})
		p, err := full.Acquire(background)
		require.NoError(b, err)
		defer p.Release(nil)
		for b.Loop() {
			_, err = bulkhead.Call(background, full, answer)
		}
		require.ErrorIs(b, err, bulkhead.ErrRejected)
	})
	b.Run("failsafe", func(b *testing.B) {
		full := fsbulkhead.New[int](1)
		require.True(b, full.TryAcquirePermit())
		executor, err := failsafe.With(full), errors.New("not run")
		for b.Loop() {
			_, err = executor.Get(func() (int, error) { return answer(background) })
		}
		require.ErrorIs(b, err, fsbulkhead.ErrFull)
	})
}
