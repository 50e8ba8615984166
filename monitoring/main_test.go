package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead/internal/export/exporttest"
	"github.com/bulkhead/bulkhead/internal/testenv"
)

func TestMain(m *testing.M) { exporttest.Main(m) }

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

func abs(t *testing.T, path string) string {
	t.Helper()
	path, err := filepath.Abs(path)
	require.NoError(t, err)
	return path
}

func alertNames(t *testing.T) (names []string) {
	for _, match := range regexp.MustCompile(`- alert: (\w+)`).FindAllStringSubmatch(read(t, promDir+"alerts.yml"), -1) {
		names = append(names, match[1])
	}
	require.NotEmpty(t, names)
	return names
}

func TestGeneratedFilesAreUpToDate(t *testing.T) {
	files, err := generate()
	require.NoError(t, err)
	for path, want := range files {
		assert.Equal(t, want, read(t, path), `%s is out of date: run "go run ." in monitoring/`, path)
	}
}

// Each run loads both files of rules, so it also shows that no alert fires twice.
func TestAlertsFireWhenTheyShouldOnBothRoutes(t *testing.T) {
	promtool := testenv.Program(t, "promtool")
	cases := strings.ReplaceAll(read(t, "testdata/alerts_test.yml"), "../..", abs(t, ".."))
	for _, name := range alertNames(t) {
		assert.Contains(t, cases, "- alertname: "+name+"\n", "no case expects it to fire")
	}
	for route, text := range map[string]string{
		"prom": cases,
		"otel": strings.ReplaceAll(toOTel(cases), " bulkhead: ", " bulkhead_name: "),
	} {
		path := filepath.Join(t.TempDir(), route+".yml")
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		out, err := exec.CommandContext(t.Context(), promtool, "test", "rules", path).CombinedOutput()
		assert.NoError(t, err, "%s: %s", route, out)
	}
}

func TestTheRunbookCoversEveryAlert(t *testing.T) {
	runbook := read(t, "../docs/runbook.md")
	for _, name := range alertNames(t) {
		assert.Contains(t, runbook, name)
	}
}
