package integration_test

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/bulkhead/bulkhead"
)

func oauthInside(api, auth *bulkhead.Bulkhead, config *clientcredentials.Config) *http.Client {
	// A refresh ignores the request's context, so it needs a timeout of its own.
	ctx := context.WithValue(context.Background(), oauth2.HTTPClient, bulkhead.NewClient(auth, nil))
	tokens := config.TokenSource(ctx)

	client := bulkhead.NewClient(api, &bulkhead.ClientOptions{
		WrapTransport: func(own *http.Transport) http.RoundTripper {
			return &oauth2.Transport{Source: tokens, Base: own}
		},
	})
	return client
}

// provider is a token endpoint and an API that wants its token, each behind a gate.
type provider struct {
	config       *clientcredentials.Config
	url          string
	refresh, api *gate
	issued       atomic.Int32
}

func newProvider(t *testing.T) *provider {
	p := &provider{refresh: newGate(t), api: newGate(t)}
	p.config = &clientcredentials.Config{AuthStyle: oauth2.AuthStyleInHeader, TokenURL: serve(t, func(w http.ResponseWriter, r *http.Request) {
		p.refresh.hold(w, r)
		p.issued.Add(1)
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"access_token": "made-up", "expires_in": 3600}`)
	})}
	p.url = serve(t, func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "Bearer made-up", r.Header.Get("Authorization"))
		p.api.hold(w, r)
	})
	return p
}

const oauthLimit, oauthCallers = 5, 50

func (p *provider) callAtOnce(t *testing.T, client *http.Client) <-chan error {
	results := make(chan error, oauthCallers)
	for range oauthCallers {
		go func() {
			_, err := fetch(t, client, p.url)
			results <- err
		}()
	}
	return results
}

func expect(t *testing.T, results <-chan error, n int, want error) {
	t.Helper()
	for range n {
		require.ErrorIs(t, <-results, want)
	}
}

func TestSlowTokenRefreshHoldsUpNoMoreThanTheLimit(t *testing.T) {
	p, b := newProvider(t), newBulkhead(bulkhead.Config{Limit: oauthLimit})
	client := oauthInside(b, newBulkhead(bulkhead.Config{}), p.config)
	results := p.callAtOnce(t, client)

	expect(t, results, oauthCallers-oauthLimit, bulkhead.ErrRejected)
	assert.Zero(t, p.issued.Load(), "they were turned away during the refresh")
	p.refresh.open()
	p.api.open()
	expect(t, results, oauthLimit, nil)

	require.NoError(t, b.SetLimit(2*oauthLimit)) // calls WrapTransport again
	_, err := fetch(t, client, p.url)
	require.NoError(t, err)
	assert.EqualValues(t, 1, p.issued.Load())
}

type countedTokens struct {
	oauth2.TokenSource
	asked atomic.Int32
}

func (c *countedTokens) Token() (*oauth2.Token, error) {
	c.asked.Add(1)
	return c.TokenSource.Token()
}

func TestOAuthInFrontPilesUpAndThenStampedes(t *testing.T) {
	p, b := newProvider(t), newBulkhead(bulkhead.Config{Limit: oauthLimit})
	tokens := &countedTokens{TokenSource: p.config.TokenSource(t.Context())}
	results := p.callAtOnce(t, &http.Client{Transport: &oauth2.Transport{Source: tokens, Base: bulkhead.NewClient(b, nil).Transport}})

	await(t, "every caller waits for the token", func() bool { return tokens.asked.Load() == oauthCallers })
	assert.Empty(t, results)
	assert.Zero(t, b.Stats().InFlight, "the bulkhead sees none of them")
	p.refresh.open()
	expect(t, results, oauthCallers-oauthLimit, bulkhead.ErrRejected)
	p.api.open()
	expect(t, results, oauthLimit, nil)
}

func TestHungTokenEndpointDoesNotKeepTheSlot(t *testing.T) {
	p, api := newProvider(t), newBulkhead(bulkhead.Config{})
	auth := newBulkhead(bulkhead.Config{Timeout: 50 * time.Millisecond})
	_, err := fetch(t, oauthInside(api, auth, p.config), p.url)

	assert.ErrorIs(t, err, context.DeadlineExceeded)
	assert.EqualValues(t, 1, auth.Stats().TimedOut)
	assert.Zero(t, api.Stats().InFlight)
}
