package redistest

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead/internal/testenv"
)

// SentinelName is the name by which a Sentinel knows its primary.
const SentinelName = "primary"

// StartSentinel runs a primary and two standbys, each with the given extra
// arguments, and one Sentinel that fails over after detection.
func StartSentinel(t testing.TB, detection time.Duration, args ...string) (primary, sentinel *Server) {
	t.Helper()
	primary = Start(t, args...)
	host, port := split(t, primary.Addr)
	for range 2 {
		Start(t, append([]string{"--replicaof", host, port}, args...)...).awaitAnswer("master_link_status:up", 1, "INFO")
	}
	config := filepath.Join(t.TempDir(), "sentinel.conf")
	require.NoError(t, os.WriteFile(config, fmt.Appendf(nil, "sentinel monitor %s %s %s 1\nsentinel down-after-milliseconds %[1]s %[4]d\n",
		SentinelName, host, port, detection.Milliseconds()), 0o600))
	sentinel = start(t, config, "--sentinel")
	sentinel.awaitAnswer("master-link-status:ok", 2, "SENTINEL", "REPLICAS", SentinelName)
	return primary, sentinel
}

// StartCluster runs three primaries. The first serves all but the first two hash
// slots, and has a standby that takes over after detection.
func StartCluster(t testing.TB, detection time.Duration) []*Server {
	t.Helper()
	var nodes []*Server
	for _, slots := range [][]int{{2, 16383}, {0, 0}, {1, 1}, nil} {
		_, bus := split(t, testenv.FreeAddr(t))
		node := Start(t, "--cluster-enabled", "yes", "--cluster-port", bus, "--cluster-announce-ip", "127.0.0.1",
			"--cluster-node-timeout", fmt.Sprint(detection.Milliseconds()))
		if slots != nil {
			require.NoError(t, node.Client.ClusterAddSlotsRange(t.Context(), slots[0], slots[1]).Err())
		}
		host, port := split(t, node.Addr)
		for _, other := range nodes {
			require.NoError(t, other.Client.Do(t.Context(), "CLUSTER", "MEET", host, port, bus).Err())
		}
		nodes = append(nodes, node)
	}
	id, err := nodes[0].Client.Do(t.Context(), "CLUSTER", "MYID").Text()
	require.NoError(t, err)
	nodes[3].awaitAnswer("OK", 1, "CLUSTER", "REPLICATE", id)
	nodes[3].awaitAnswer("master_link_status:up", 1, "INFO")
	for _, node := range nodes {
		node.awaitAnswer("slave "+id, 1, "CLUSTER", "NODES")
		node.awaitAnswer("cluster_state:ok", 1, "CLUSTER", "INFO")
	}
	return nodes
}

// awaitAnswer repeats a command until its answer has want in it so many times.
func (s *Server) awaitAnswer(want string, times int, command ...any) {
	s.t.Helper()
	require.Eventually(s.t, func() bool {
		return strings.Count(fmt.Sprint(s.Client.Do(s.t.Context(), command...).Val()), want) >= times
	}, time.Minute, 20*time.Millisecond, "%v never gave %q", command, want)
}

func split(t testing.TB, addr string) (host, port string) {
	host, port, err := net.SplitHostPort(addr)
	require.NoError(t, err)
	return host, port
}
