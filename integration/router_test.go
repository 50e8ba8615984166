package integration_test

import (
	"context"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
)

func init() { gin.SetMode(gin.ReleaseMode) }

func limitGin(b *bulkhead.Bulkhead) gin.HandlerFunc {
	return func(c *gin.Context) {
		defer c.Abort() // or gin goes on to the handler after a rejection
		err := b.Do(c.Request.Context(), func(ctx context.Context) error {
			c.Request = c.Request.WithContext(ctx)
			c.Next()
			return ctx.Err()
		})
		if err != nil && !c.Writer.Written() && !bulkhead.WriteUnavailable(c.Writer, err) {
			c.Status(http.StatusServiceUnavailable)
		}
	}
}

// reportHandler gets the route's parameter from the router.
type reportHandler func(w http.ResponseWriter, r *http.Request, id string)

// eachRouter serves /reports/ID in a slot of b, and /health outside it.
func eachRouter(t *testing.T, test func(t *testing.T, serve func(*bulkhead.Bulkhead, reportHandler) (url string))) {
	t.Run("chi", func(t *testing.T) {
		test(t, func(b *bulkhead.Bulkhead, handle reportHandler) string {
			report := func(w http.ResponseWriter, r *http.Request) { handle(w, r, chi.URLParam(r, "id")) }
			router := chi.NewRouter()
			limit := func(next http.Handler) http.Handler { return bulkhead.Handler(b, next) }
			router.With(limit).Get("/reports/{id}", report)
			router.Get("/health", func(http.ResponseWriter, *http.Request) {})
			return serve(t, router.ServeHTTP)
		})
	})
	t.Run("gin", func(t *testing.T) {
		test(t, func(b *bulkhead.Bulkhead, handle reportHandler) string {
			router := gin.New()
			router.GET("/reports/:id", limitGin(b), func(c *gin.Context) { handle(c.Writer, c.Request, c.Param("id")) })
			router.GET("/health", func(*gin.Context) {})
			return serve(t, router.ServeHTTP)
		})
	})
}

func TestFullRouteShedsAndTheOthersAnswer(t *testing.T) {
	eachRouter(t, func(t *testing.T, serve func(*bulkhead.Bulkhead, reportHandler) string) {
		b, g := newBulkhead(bulkhead.Config{}), newGate(t)
		url := serve(b, func(w http.ResponseWriter, r *http.Request, id string) {
			if assert.Equal(t, "first", id, "a rejected request ran") {
				g.stream(w, r)
			}
		})
		first, err := get(t, http.DefaultClient, url+"/reports/first")
		require.NoError(t, err)

		second, err := get(t, http.DefaultClient, url+"/reports/second")
		require.NoError(t, err)
		assert.Equal(t, http.StatusServiceUnavailable, second.StatusCode)
		assert.Equal(t, "1", second.Header.Get("Retry-After"))
		assert.Contains(t, readAll(t, second), "try again")
		code, err := fetch(t, http.DefaultClient, url+"/health")
		require.NoError(t, err)
		assert.Equal(t, http.StatusOK, code)

		g.open()
		assert.Equal(t, streamed, readAll(t, first))
		assert.Equal(t, tally{succeeded: 1}, settled(t, b))
	})
}

func TestRouteThatTimesOutAnswers503UnlessItHasAnswered(t *testing.T) {
	eachRouter(t, func(t *testing.T, serve func(*bulkhead.Bulkhead, reportHandler) string) {
		b := newBulkhead(bulkhead.Config{Timeout: 20 * time.Millisecond})
		url := serve(b, func(w http.ResponseWriter, r *http.Request, id string) {
			<-r.Context().Done()
			if id == "late" {
				fmt.Fprint(w, id)
			}
		})
		silent, err := get(t, http.DefaultClient, url+"/reports/silent")
		require.NoError(t, err)
		assert.Equal(t, http.StatusServiceUnavailable, silent.StatusCode)
		assert.Empty(t, silent.Header.Get("Retry-After"), "the handler ran")
		assert.NotContains(t, readAll(t, silent), "try again")
		awaitIdle(t, b)

		late, err := get(t, http.DefaultClient, url+"/reports/late")
		require.NoError(t, err)
		assert.Equal(t, http.StatusOK, late.StatusCode)
		assert.Equal(t, "late", readAll(t, late))
		assert.Equal(t, tally{failed: 2}, settled(t, b))
	})
}
