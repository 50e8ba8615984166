package browser_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/contrib/bulkheadconfig"
	"github.com/bulkhead/bulkhead/dashboard"
	"github.com/bulkhead/bulkhead/internal/export/exporttest"
	"github.com/bulkhead/bulkhead/internal/testenv"
)

func TestTheAdviceLoadsAsSettingsWhateverTheNames(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r bulkhead.Registry
		var all []*bulkhead.Bulkhead
		for _, name := range []string{
			"outbound/api.example.com:8443", "outbound/[::1]", "x\": {disabled: true}\nall: {disabled: true} #", `a\n\`, "${HOME}", "<<", "*a", "null", "1e3",
			"é שלום\u202e\u0085\u2028\ufeff\x00\x7f\t\U0001F600\U000E0001", strings.Repeat("a", 1022), strings.Repeat("a", 3000),
		} {
			cfg := exporttest.Plain(name)
			cfg.Limit = 500
			b := r.MustNew(cfg)
			all = append(all, b)
			inBackground(t, func() { exporttest.Send(t, b, 600, time.Second/10, testenv.Taking(40*time.Millisecond)) })
		}
		unused := r.MustNew(exporttest.Plain("unused"))
		time.Sleep(time.Minute)

		w := httptest.NewRecorder()
		dashboard.Handler(append(all, unused, all[0])...).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/?format=json", nil))
		var report struct {
			YAML string `json:"advice_yaml"`
		}
		require.NoError(t, json.Unmarshal(w.Body.Bytes(), &report))
		advised := all[0].Advise().Limit
		require.Less(t, advised, 500)

		require.NoError(t, bulkheadconfig.Apply(&r, []byte(report.YAML)))
		for _, b := range all[:len(all)-1] { // the last is too long for the file
			assert.Equal(t, advised, b.Config().Limit, "%q", b.Name())
		}
		assert.NotContains(t, report.YAML, "unused")
	})
}
