package logx

import (
	"net/url"
	"regexp"
	"strings"
	"sync"
)

// urlPattern matches a quoted URL or path, as url.Error prints one, or a bare URL.
var urlPattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`"[^"\s]*[/?@](?:[^"\\]|\\.)*"|\w+://\S+`)
})

// Redact cuts each URL in text down to its host. It works on the text because
// an error that was wrapped with %v no longer has the *url.Error to ask.
func Redact(text string) string {
	return urlPattern().ReplaceAllStringFunc(text, func(match string) string {
		if u, err := url.Parse(strings.Trim(match, `"`)); err == nil && u.Host != "" {
			return u.Host
		}
		return "[redacted]"
	})
}
