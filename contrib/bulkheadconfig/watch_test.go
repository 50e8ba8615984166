package bulkheadconfig_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead/contrib/bulkheadconfig"
)

// promised is how long a change may take to apply.
const promised = 5 * time.Second

func withLimit(n int) string { return fmt.Sprintf("bulkheads:\n  kyc:\n    limit: %d\n", n) }

func TestWatchFollowsEachWayOfSaving(t *testing.T) {
	for way, save := range map[string]func(t *testing.T, path, text string){
		"in place, with the same size and time": func(t *testing.T, path, text string) {
			write(t, path, text)
			require.NoError(t, os.Chtimes(path, time.Unix(1, 0), time.Unix(1, 0)))
		},
		"by renaming": func(t *testing.T, path, text string) {
			write(t, path+".tmp", text)
			require.NoError(t, os.Rename(path+".tmp", path))
		},
		"as a ConfigMap": func(t *testing.T, path, text string) {
			dir, name := filepath.Split(path)
			old, _ := os.Readlink(dir + "..data")
			version, err := os.MkdirTemp(dir, "..version")
			require.NoError(t, err)
			write(t, filepath.Join(version, name), text)
			require.NoError(t, os.Symlink(version, dir+"..data_tmp"))
			require.NoError(t, os.Rename(dir+"..data_tmp", dir+"..data"))
			if old == "" {
				require.NoError(t, os.Symlink(filepath.Join("..data", name), path))
			}
			require.NoError(t, os.RemoveAll(old))
		},
	} {
		t.Run(way, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				log, r, path := captureLog(t), registryOf("kyc"), filepath.Join(t.TempDir(), "bulkheads.yaml")
				save(t, path, withLimit(1))
				require.NoError(t, bulkheadconfig.Watch(t.Context(), r, path))
				for limit := 1; limit < 4; limit++ {
					assert.Equal(t, limit, r.Get("kyc").Config().Limit)
					time.Sleep(time.Millisecond) // just after a poll, which is the worst time
					save(t, path, withLimit(limit+1))
					time.Sleep(promised)
				}
				assert.Equal(t, 3, strings.Count(log.take(), "settings file applied"))
			})
		})
	}
}

func TestWatchLogsABadFileOnceAndCarriesOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log, r, path := captureLog(t), registryOf("kyc"), filepath.Join(t.TempDir(), "bulkheads.yaml")
		write(t, path, withLimit(3))
		require.NoError(t, bulkheadconfig.Watch(t.Context(), r, path))
		refused := func(cause string) {
			time.Sleep(time.Minute)
			records := log.take()
			assert.Contains(t, records, cause)
			assert.Equal(t, 1, strings.Count(records, "level=ERROR"))
			assert.Equal(t, 3, r.Get("kyc").Config().Limit)
		}
		write(t, path, "")
		refused("the file is empty")
		require.NoError(t, os.Remove(path))
		refused("open " + path)
		write(t, path, "bulkheads:\n")
		refused("half written")
		write(t, path, withLimit(-1))
		refused("line 3: limit")

		write(t, path, "{}")
		time.Sleep(promised)
		assert.Equal(t, 10, r.Get("kyc").Config().Limit)
	})
}

func TestWatchDoesNotApplyTheFirstPartOfAFile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log, r, path := captureLog(t), registryOf("kyc"), filepath.Join(t.TempDir(), "bulkheads.yaml")
		write(t, path, withLimit(200))
		require.NoError(t, bulkheadconfig.Watch(t.Context(), r, path))
		text := withLimit(300)
		for end := range len(text) + 1 {
			write(t, path, text[:end])
			time.Sleep(2900 * time.Millisecond)
			require.Equal(t, 200, r.Get("kyc").Config().Limit, "after %q", text[:end])
		}
		time.Sleep(promised)
		assert.Equal(t, 300, r.Get("kyc").Config().Limit)
		assert.NotContains(t, log.take(), "level=ERROR")
	})
}

func TestWatchStopsWithItsContextAndDoesNotStartOnABadFile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, path := registryOf("kyc"), filepath.Join(t.TempDir(), "bulkheads.yaml")
		assert.ErrorIs(t, bulkheadconfig.Watch(t.Context(), r, path), os.ErrNotExist)

		ctx, stop := context.WithCancel(t.Context())
		write(t, path, withLimit(1))
		require.NoError(t, bulkheadconfig.Watch(ctx, r, path))
		stop()
		write(t, path, withLimit(2))
		time.Sleep(time.Minute)
		assert.Equal(t, 1, r.Get("kyc").Config().Limit)
	})
}
