//go:build unix

package integration_test

import (
	"database/sql"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead/internal/testenv"
)

// startPostgres runs a new cluster on loopback until the test ends.
func startPostgres(t *testing.T) (dsn string) {
	initdb, err := filepath.EvalSymlinks(testenv.Program(t, "initdb", "/usr/lib/postgresql/*/bin"))
	require.NoError(t, err)
	dir, err := os.MkdirTemp("", "bulkhead-postgres") // another user cannot reach into t.TempDir
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(dir)) })
	owner := unprivilegedOwner(t, dir)
	command := func(name string, args ...string) *exec.Cmd {
		cmd := exec.Command(filepath.Join(filepath.Dir(initdb), name), append(args, "-D", dir)...)
		cmd.Dir, cmd.SysProcAttr = dir, &syscall.SysProcAttr{Credential: owner}
		return cmd
	}

	output, err := command("initdb", "--username=test", "--auth=trust", "--no-sync", "--no-locale", "--encoding=UTF8").CombinedOutput()
	require.NoError(t, err, "%s", output)
	addr := testenv.FreeAddr(t)
	host, port, err := net.SplitHostPort(addr)
	require.NoError(t, err)
	// SIGINT is the fast shutdown. No test kills the server, so it need not sync.
	testenv.Start(t, command("postgres", "-h", host, "-p", port, "-k", "", "-c", "fsync=off"), syscall.SIGINT)

	dsn = "postgres://test:dummy@" + addr + "/postgres?sslmode=disable&passfile=" + os.DevNull // never the user's own
	db := openDB(t, dsn)
	await(t, "PostgreSQL accepts queries", func() bool { return db.PingContext(t.Context()) == nil })
	return dsn
}

// unprivilegedOwner gives dir to the postgres user if we are root, as whom
// PostgreSQL refuses to run. Otherwise it returns nil.
func unprivilegedOwner(t *testing.T, dir string) *syscall.Credential {
	if os.Geteuid() != 0 {
		return nil
	}
	account, err := user.Lookup("postgres")
	require.NoError(t, err)
	uid, err := strconv.Atoi(account.Uid)
	require.NoError(t, err)
	gid, err := strconv.Atoi(account.Gid)
	require.NoError(t, err)
	require.NoError(t, os.Chown(dir, uid, gid))
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
}

func openDB(t *testing.T, dsn string) *sql.DB {
	db, err := sql.Open("pgx", dsn)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	return db
}
