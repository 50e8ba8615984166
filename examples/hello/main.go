// Hello sends five requests at once to a slow server, through two slots.
package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"time"

	"github.com/bulkhead/bulkhead"
)

var (
	kyc       = bulkhead.MustNew(bulkhead.Config{Name: "kyc", Limit: 2, Timeout: 10 * time.Second})
	kycClient = bulkhead.NewClient(kyc, nil) // a plain *http.Client with its own connection pool
)

func verify(url string) string {
	resp, err := kycClient.Get(url)
	if err != nil {
		return err.Error() // at once, when full: "bulkhead kyc: at capacity (2/2)"
	}
	defer resp.Body.Close() // the slot is held until the body ends
	return resp.Status
}

func main() {
	slow := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(time.Second) }))
	defer slow.Close()

	var calls sync.WaitGroup
	for range 5 {
		calls.Go(func() { fmt.Println(verify(slow.URL)) })
	}
	calls.Wait()
}
