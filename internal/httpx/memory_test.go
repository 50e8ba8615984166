package httpx

import (
	"net/http"
	"net/url"
	"runtime"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/bulkhead/bulkhead/internal/clock"
)

func redirect() *http.Response {
	return &http.Response{StatusCode: http.StatusFound, Header: http.Header{"Location": {"/"}}}
}

func TestRedirectIsFollowedOnce(t *testing.T) {
	var r Redirects
	known, copied := redirect(), redirect()
	follows := 0
	r.Remember(&http.Request{}, known, 7).OnFollow(func() { follows++ })
	for resp, want := range map[*http.Response]clock.Time{known: 7, copied: clock.Never} {
		deadline, hop := r.Follow(&http.Request{Response: resp})
		assert.True(t, hop)
		assert.Equal(t, want, deadline)
		_, hop = r.Follow(&http.Request{Response: resp})
		assert.False(t, hop)
	}
	_, hop := r.Follow(&http.Request{Response: &http.Response{StatusCode: http.StatusOK}})
	assert.False(t, hop)
	assert.Equal(t, 1, follows)
	assert.Nil(t, r.Remember(&http.Request{RequestURI: "/"}, redirect(), 7), "a proxy's request")
}

func TestRedirectIsForgottenWithItsResponse(t *testing.T) {
	var r Redirects
	remembered := func() int {
		r.mu.Lock()
		defer r.mu.Unlock()
		return len(r.links)
	}
	resp := redirect()
	r.Remember(&http.Request{}, resp, clock.Now())
	assert.Equal(t, 1, remembered())
	runtime.KeepAlive(resp)
	assert.Eventually(t, func() bool { runtime.GC(); return remembered() == 0 }, time.Minute, time.Millisecond)
}

func TestFailedRequestOutlastsAFloodOfOthersInBoundedMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r Retries
		keyed := func(i int) Attempt {
			return AttemptOf(&http.Request{Header: http.Header{"Idempotency-Key": {strconv.Itoa(i)}}})
		}
		r.Failed(keyed(-1))
		const flood = 5 * keepSent
		for i := range flood {
			r.Sending(keyed(i), clock.Now())
		}
		assert.LessOrEqual(t, len(r.sent.newer)+len(r.sent.older), 2*keepSent)
		assert.True(t, r.WasSent(keyed(-1)))
		assert.True(t, r.WasSent(keyed(flood-keepSent)))
		assert.False(t, r.WasSent(keyed(flood)))
		time.Sleep(retriedWithin)
		assert.False(t, r.WasSent(keyed(-1)))
	})
}

func TestFirstAttemptIsNotTakenForTheRetryOfACallThatLooksTheSame(t *testing.T) {
	var r Retries
	numbered := func(n string) Attempt {
		return AttemptOf(&http.Request{URL: &url.URL{}, Header: http.Header{countHeader: {n}}})
	}
	r.Failed(numbered("0"))
	assert.False(t, r.WasSent(numbered("0")))
	assert.True(t, r.WasSent(numbered("1")))
}

func TestConnectionsRememberABoundedNumberOfHosts(t *testing.T) {
	c := newConnections(100)
	for i := range 1000 {
		c.begin(new(use), strconv.Itoa(i), false, true, 0)
	}
	assert.LessOrEqual(t, len(c.hosts.newer)+len(c.hosts.older), 200)
}

func TestRetryAfterAsServersWriteIt(t *testing.T) {
	const noon, later = "Fri, 01 Jan 2027 12:00:00 GMT", "Fri, 01 Jan 2027 12:02:00 GMT"
	for text, want := range map[string]time.Duration{
		"60": time.Minute, " 1.5 ": 1500 * time.Millisecond, later: 2 * time.Minute, "99999999999999999999": (1<<31 - 1) * time.Second,
		"": 0, "0": 0, "-5": 0, "NaN": 0, "soon": 0, "Fri, 01 Jan 2027 11:00:00 GMT": 0,
	} {
		assert.Equal(t, want, RetryAfter(&http.Response{Header: http.Header{"Retry-After": {text}, "Date": {noon}}}), text)
	}
}
