package bulkhead

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"reflect"
	"sync"
)

// inMemoryBody is the type that http.NewRequest gives a string or bytes.
var inMemoryBody = reflect.TypeOf(io.NopCloser(new(bytes.Reader)))

// closeUploadOnCancel makes the body of req close when its context ends. HTTP/1.1
// otherwise waits for a stalled Read, past any deadline.
func closeUploadOnCancel(req *http.Request) {
	// Closing these does nothing, and net/http sends them faster if it sees their type.
	if req.Body == nil || req.Body == http.NoBody || reflect.TypeOf(req.Body) == inMemoryBody {
		return
	}
	ctx := req.Context()
	req.Body = newUpload(ctx, req.Body)
	if getBody := req.GetBody; getBody != nil { // for a retry
		req.GetBody = func() (io.ReadCloser, error) {
			body, err := getBody()
			if err != nil {
				return nil, err
			}
			return newUpload(ctx, body), nil
		}
	}
}

// upload is a request body that is closed once, by the transport or by its context.
type upload struct {
	io.Reader
	close   func() error
	unwatch func() bool
}

func newUpload(ctx context.Context, body io.ReadCloser) *upload {
	u := &upload{Reader: body, close: sync.OnceValue(body.Close)}
	u.unwatch = context.AfterFunc(ctx, func() { _ = u.close() })
	return u
}

func (u *upload) Close() error {
	u.unwatch()
	return u.close()
}
