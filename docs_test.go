package bulkhead_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// filesEnding returns the text of the repository's files with an extension, by path.
func filesEnding(t *testing.T, ext string) map[string]string {
	files := map[string]string{}
	require.NoError(t, filepath.WalkDir(".", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ext {
			return err
		}
		text, err := os.ReadFile(path)
		files[path] = strings.ReplaceAll(string(text), "\r\n", "\n")
		return err
	}))
	return files
}

// Each snippet is cut from a Go file, and the test command compiles all of those.
func TestSnippetsInTheDocsCompile(t *testing.T) {
	indentation := regexp.MustCompile(`(?m)^[ \t]+`)
	var source strings.Builder
	for _, text := range filesEnding(t, ".go") {
		source.WriteString("\n" + indentation.ReplaceAllString(text, ""))
	}
	snippets := 0
	for path, text := range filesEnding(t, ".md") {
		for _, match := range regexp.MustCompile("(?s)```go(\n.*?)```").FindAllStringSubmatch(text, -1) {
			snippets++
			assert.True(t, strings.Contains(source.String(), indentation.ReplaceAllString(match[1], "")),
				"%s has a snippet that is in no Go file:%s", path, match[1])
		}
	}
	assert.Positive(t, snippets)
}

func TestLinksInTheDocsLeadSomewhere(t *testing.T) {
	for path, text := range filesEnding(t, ".md") {
		text = regexp.MustCompile("(?s)```.*?```").ReplaceAllString(text, "")
		for _, match := range regexp.MustCompile(`\]\(([^):#]+)(#[^)]*)?\)`).FindAllStringSubmatch(text, -1) {
			_, err := os.Stat(filepath.Join(filepath.Dir(path), match[1]))
			assert.NoError(t, err, path)
		}
	}
}
