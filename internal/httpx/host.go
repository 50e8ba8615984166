package httpx

import (
	"net/url"
	"strings"
	"sync/atomic"
)

// HostKey returns the host and port of u, the same however they are spelled.
func HostKey(u *url.URL) string {
	if u == nil {
		return ""
	}
	host := u.Host
	switch u.Scheme {
	case "http":
		host = strings.TrimSuffix(host, ":80")
	case "https":
		host = strings.TrimSuffix(host, ":443")
	}
	return strings.ToLower(strings.TrimSuffix(strings.Replace(host, ".:", ":", 1), "."))
}

// Hosts tells a client of one host from a client of several. The zero value is ready.
type Hosts struct {
	first   atomic.Pointer[string]
	several atomic.Bool
}

// Several notes a host, and reports whether more than one has been seen.
func (h *Hosts) Several(host string) bool {
	if h.several.Load() {
		return true
	}
	if h.first.Load() == nil {
		h.first.CompareAndSwap(nil, new(host))
	}
	if *h.first.Load() == host {
		return false
	}
	h.several.Store(true)
	return true
}
