package main

import (
	"net/http"
	"strings"
	"time"
)

var dependencies = []string{"merchants", "kyc", "payment", "stock", "shipping", "email"}

// standIns plays every dependency, each under its name. All say yes: the slow one
// after 1.5 s, the others after 20 ms.
func standIns(slow string) http.HandlerFunc {
	return func(_ http.ResponseWriter, r *http.Request) {
		latency := 20 * time.Millisecond
		if strings.HasPrefix(r.URL.Path, "/"+slow+"/") {
			latency = 1500 * time.Millisecond
		}
		time.Sleep(latency)
	}
}
