// Package install_test follows the README's steps in a folder outside the checkout.
package install_test

import (
	"debug/buildinfo"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/mod/module"
	"golang.org/x/mod/zip"
)

const (
	root    = "github.com/bulkhead/bulkhead"
	version = "v0.2.0" // the one that the adapters require
)

var enabled = flag.Bool("install", false, "run the install check, which compiles everything anew")

// adapters has a statement that uses each.
var adapters = map[string]string{
	"bulkheadconfig": "bulkheadconfig.Watch",
	"bulkheadprom":   "bulkheadprom.NewCollector(kyc)",
	"bulkheadotel":   "bulkheadotel.MustNewProducer(kyc)",
	"bulkheadgrpc":   "bulkheadgrpc.UnaryClientInterceptor(kyc)",
	"bulkheadredis":  "bulkheadredis.Config{}",
}

// user is someone with a shell.
type user struct {
	t   *testing.T
	dir string
	env []string
}

func (u user) sh(script string) string {
	u.t.Helper()
	cmd := exec.CommandContext(u.t.Context(), "sh", "-ec", script)
	cmd.Dir, cmd.Env = u.dir, append(os.Environ(), u.env...)
	out, err := cmd.CombinedOutput()
	require.NoError(u.t, err, "%s\n%s", script, out)
	return strings.TrimSpace(string(out))
}

func write(t *testing.T, path, text string) {
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path, []byte(text), 0o644))
}

func read(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

// snapshot commits the working tree to a new repository.
func snapshot(t *testing.T) string {
	repo := t.TempDir()
	for path := range strings.Lines(user{t: t, dir: "../.."}.sh("git ls-files --cached --others --exclude-standard")) {
		path = strings.TrimSpace(path)
		if text, err := os.ReadFile(filepath.Join("../..", path)); !os.IsNotExist(err) { // deleted, and not yet committed
			require.NoError(t, err)
			write(t, filepath.Join(repo, path), string(text))
		}
	}
	user{t: t, dir: repo}.sh("git init -q; git add -A; git -c user.name=test -c user.email=test@example.com commit -qm snapshot")
	return repo
}

// publish adds a module of the repository to a file GOPROXY.
func publish(t *testing.T, proxy, repo, subdir string) {
	path := strings.TrimSuffix(root+"/"+subdir, "/")
	var archive strings.Builder
	require.NoError(t, zip.CreateFromDir(&archive, module.Version{Path: path, Version: version}, filepath.Join(repo, subdir)))
	for name, text := range map[string]string{
		"list":            version + "\n",
		version + ".info": fmt.Sprintf(`{"Version":%q}`, version),
		version + ".mod":  read(t, filepath.Join(repo, subdir, "go.mod")),
		version + ".zip":  archive.String(),
	} {
		write(t, filepath.Join(proxy, path, "@v", name), text)
	}
}

// steps returns the README's shell block that has the given text.
func steps(t *testing.T, repo, having string) string {
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(read(t, filepath.Join(repo, "README.md")), -1) {
		if strings.Contains(block[1], having) {
			return block[1]
		}
	}
	require.Fail(t, "the README has no steps with "+having)
	return ""
}

func TestInstall(t *testing.T) {
	if !*enabled {
		t.Skip("run with make install-check")
	}
	repo, proxy := snapshot(t), t.TempDir()
	publish(t, proxy, repo, "")
	for name := range adapters {
		publish(t, proxy, repo, "contrib/"+name)
	}
	here := user{t: t}
	// A module cache of its own keeps the made-up release out of the real one,
	// which serves as a proxy for everything else.
	others := "file://" + filepath.ToSlash(here.sh("go env GOMODCACHE")) + "/cache/download," + here.sh("go env GOPROXY")
	env := []string{
		"GOMODCACHE=" + t.TempDir(), "GOFLAGS=-modcacherw -trimpath", "GOSUMDB=off",
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://" + repo + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + root,
	}

	for name, way := range map[string]struct{ goproxy, core, adapter string }{
		"from a clone": {others, "git clone", "=../bulkhead/contrib/bulkheadprom"},
		"from a proxy": {"file://" + proxy + "," + others, "cmd/bulkhead@latest", "go get " + root + "/contrib/bulkheadprom"},
	} {
		t.Run(name, func(t *testing.T) {
			bin := t.TempDir()
			u := user{t, filepath.Join(t.TempDir(), "app"), append([]string{"GOPROXY=" + way.goproxy, "GOBIN=" + bin}, env...)}
			write(t, filepath.Join(u.dir, "main.go"), read(t, filepath.Join(repo, "examples/hello/main.go")))
			u.sh("go mod init example.com/app\n" + steps(t, repo, way.core))

			assert.Contains(t, u.sh("go build -o app . && ./app"), "bulkhead kyc: at capacity (2/2)")
			assert.Equal(t, []string{root, "golang.org/x/sync"}, linked(t, filepath.Join(u.dir, "app")))
			assert.Contains(t, u.sh(`"$GOBIN/bulkhead" size -rate 5 -p99 4s -ceiling 50`), "Limit: 30")

			for adapter, use := range adapters {
				write(t, filepath.Join(u.dir, adapter+".go"), fmt.Sprintf(
					"package main\n\nimport %q\n\nfunc init() { _ = %s; println(%q) }\n", root+"/contrib/"+adapter, use, adapter))
				u.sh(strings.ReplaceAll(steps(t, repo, way.adapter), "bulkheadprom", adapter))
			}
			output := u.sh("go run .")
			for adapter := range adapters {
				assert.Contains(t, output, adapter)
			}
		})
	}

	for _, platform := range []string{"GOOS=windows GOARCH=amd64", "GOOS=darwin GOARCH=arm64", "GOOS=linux GOARCH=386"} {
		t.Run(platform, func(t *testing.T) {
			user{t, repo, strings.Fields(platform)}.sh("for m in . contrib/bulkhead*; do go -C $m build -trimpath ./...; done")
		})
	}
}

// linked returns the modules in a binary.
func linked(t *testing.T, binary string) (paths []string) {
	info, err := buildinfo.ReadFile(binary)
	require.NoError(t, err)
	for _, dep := range info.Deps {
		paths = append(paths, dep.Path)
	}
	return paths
}
