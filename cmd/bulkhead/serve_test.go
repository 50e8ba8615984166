package main

import (
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
)

func TestServeShowsTheBulkheadsOnLoopbackUntilCtrlC(t *testing.T) {
	line, interrupt := start(t, "Dashboard: ", "demo", "-serve")
	url := strings.Fields(line)[1]
	require.Regexp(t, `^http://127\.0\.0\.1:\d+/$`, url)
	resp, err := http.Get(url + "?format=json")
	require.NoError(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	for _, p := range profiles {
		assert.Contains(t, string(body), strconv.Quote(p.name))
	}
	assert.Contains(t, interrupt(), "Interrupted.")
}

func TestServeEndsByItself(t *testing.T) {
	status, stdout, stderr := execute(t, "demo -serve -for 100ms")
	assert.Zero(t, status, stderr)
	assert.Contains(t, stdout, "KYC healthy")
}

func TestServeFailsIfThePortIsTaken(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	status, stdout, stderr := execute(t, "demo -serve -for 1s -port "+strconv.Itoa(taken.Addr().(*net.TCPAddr).Port))
	require.NoError(t, taken.Close())
	assert.Equal(t, 1, status)
	assert.Empty(t, stdout)
	assert.Contains(t, stderr, taken.Addr().String())
}

func TestAdviceFollowsEachSlowSpellAndRecovery(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var all bulkheads
		s, slowAt := startService(1, inMemory, all.connect), map[int]bool{}
		require.NoError(t, s.send(t.Context(), newProgress(io.Discard), 2*spellEvery+firstSpell, func(at time.Duration) bool {
			if at%(5*time.Second) == 0 {
				slowAt[int(at.Seconds())] = all[kyc].Advise().Verdict == bulkhead.VerdictDependencySlow
			}
			return inSpell(at)
		}))
		for second, want := range map[int]bool{25: false, 40: true, 60: true, 145: false, 160: true, 265: false} {
			assert.Equal(t, want, slowAt[second], "at %d s", second)
		}
		assert.Zero(t, s.lanes[payment].tally.outcomes().lost())
	})
}
