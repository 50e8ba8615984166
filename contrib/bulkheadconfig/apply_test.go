package bulkheadconfig_test

import (
	"encoding/binary"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/contrib/bulkheadconfig"
)

const host = "outbound/api.example.com:8443"

// checkSample applies a form of testdata/v1.yaml, and checks all that it does.
func checkSample(t *testing.T, text string) {
	t.Setenv("PAYMENT_LIMIT", "40")
	r := registryOf("kyc", "fraud", "payment", "email", "other")
	r.MustNew(bulkhead.Config{Name: host, Limit: 10, Timeout: time.Second, Breaker: &bulkhead.BreakerConfig{}, Logger: silent})
	require.NoError(t, bulkheadconfig.Apply(r, []byte(text)))

	const ms, s = time.Millisecond, time.Second
	want := map[string]bulkhead.Config{
		"kyc":   {Limit: 30, Timeout: 10 * s, MaxWait: 50 * ms},
		"fraud": {Limit: 5, Timeout: 10 * s, MaxWait: 50 * ms, Adaptive: &bulkhead.AdaptiveConfig{}, Breaker: &bulkhead.BreakerConfig{}},
		"payment": {
			Limit: 40, Timeout: s, MaxWait: 20 * ms, DryRun: true, Ceiling: 100, MaxQueue: 8, Critical: true, Reserved: 2, PerKey: 4,
			Adaptive: &bulkhead.AdaptiveConfig{Floor: 3},
			Breaker: &bulkhead.BreakerConfig{
				Window: 90 * s, FailureThreshold: 0.25, MinCalls: 7, SaturationThreshold: 0.75, SlowCall: 1500 * ms, Cooldown: 10 * s,
			},
		},
		host:    {Limit: 10, Timeout: bulkhead.NoTimeout, IdleTimeout: 30 * s, MaxWait: 20 * ms, DryRun: true},
		"email": {Limit: 0, Timeout: s, MaxWait: 20 * ms, DryRun: true},
		"other": {Limit: 10, Timeout: s, MaxWait: 20 * ms, DryRun: true},
	}
	for name, cfg := range want {
		cfg.Name, cfg.Logger = name, silent
		assert.Equal(t, cfg, r.Get(name).Config())
	}
}

func TestFilesOfTheFirstVersionLoad(t *testing.T) {
	checkSample(t, sample(t, "v1.yaml"))
	checkSample(t, sample(t, "v1.json"))
}

func TestTheWayAFileIsSavedMakesNoDifference(t *testing.T) {
	replace := func(pairs ...string) func(string) string { return strings.NewReplacer(pairs...).Replace }
	for way, save := range map[string]func(string) string{
		"CRLF":             replace("\n", "\r\n"),
		"byte-order mark":  func(s string) string { return "\ufeff" + s },
		"no final newline": strings.TrimSpace,
		"trailing blanks":  replace("\n", " \t\n\n"),
		"document markers": func(s string) string { return "---\n" + s + "---\n" },
		"camel case":       replace("max_wait", "maxWait", "dry_run", "dryRun", "min_calls", "minCalls"),
		"hyphens":          replace("max_wait", "max-wait", "dry_run", "dry-run"),
		"as in Go":         replace("max_wait", "MaxWait", "dry_run", "DryRun", "bulkheads", "Bulkheads", "breaker", "Breaker"),
		"other booleans":   replace("true", "Yes", "false", "OFF"),
		"other numbers":    replace(": 30,", `: "30",`, ": 100", ": 0100", ": 8", ": 8.0", "0.25", "25e-2"),
		"other durations":  replace("10s", "10 S", "1m30s", "1m 30s", "none", "None"),
		"UTF-16": func(s string) string {
			data, _ := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\ufeff"+s)))
			return string(data)
		},
	} {
		t.Run(way, func(t *testing.T) {
			checkSample(t, save(sample(t, "v1.yaml")))
			checkSample(t, save(sample(t, "v1.json")))
		})
	}
}

func TestABadFileNamesItsLineAndChangesNothing(t *testing.T) {
	t.Setenv("EMPTY", "")
	t.Setenv("SECRET", "5, dry_run: true")
	r := registryOf("email", "kyc")
	r.MustNew(bulkhead.Config{Name: "payment", Limit: 10, Ceiling: 20, Timeout: time.Second, Logger: silent})
	require.NoError(t, bulkheadconfig.Apply(r, []byte("all: {limit: 7}")))
	before := configsOf(r)

	const kyc = "bulkheads:\n  email: {limit: 1}\n  kyc:\n    " // a field comes on line 4
	for text, want := range map[string]string{
		kyc + "dryrn: true":                        `line 4: unknown field "dryrn"; the nearest is "dry_run"`,
		kyc + "breaker: {cool: 1s}":                `line 4: unknown field "breaker.cool"; the nearest is "cooldown"`,
		kyc + "{limit:3}":                          `line 4: unknown field "limit:3"; put a space after the colon`,
		kyc + "limit:3":                            `line 3: "kyc": want "key: value" pairs under it, with a space`,
		kyc + "timeout: 30000":                     `line 4: timeout is "30000": want a number and a unit`,
		kyc + "timeout: 0":                         `line 4: timeout is "0": must be above 0; for no timeout, write "none"`,
		kyc + "max_wait: -1s":                      `line 4: max_wait is "-1s": must not be negative`,
		kyc + "max_wait: none":                     `line 4: max_wait is "none": want a number and a unit`,
		kyc + "limit: 0":                           `line 4: limit is "0": want at least 1; to reject every call, write "disabled: true"`,
		kyc + "limit: 1.000":                       `line 4: limit is "1.000": want a whole number from 1 to 2000000`,
		kyc + "limit: 1,000":                       `line 4: limit is "1,000": want a whole number`,
		kyc + "limit: 2000001":                     `line 4: limit is "2000001": want a whole number`,
		kyc + "limit: [1]":                         `line 4: limit: want a single, short value`,
		kyc + "limit:\n    timeout: 1s":            `line 4: limit: the value is missing`,
		kyc + "dry_run: flase":                     `line 4: dry_run is "flase": want true or false`,
		kyc + "breaker: {failure_threshold: 50}":   `line 4: breaker.failure_threshold is "50": want a number from 0 to 1`,
		kyc + "limit: ${UNSET}":                    `line 4: limit: the environment variable ${UNSET} is not set`,
		kyc + "limit: 1${EMPTY}":                   `line 4: limit: the environment variable ${EMPTY} is not set, or is empty`,
		kyc + "limit: ${SECRET}":                   `line 4: limit is "${SECRET}": want a whole number`,
		kyc + "{limit: ${X}}":                      `line 4: did not find expected ',' or '}'; between { and }, put a variable in quotes`,
		kyc + "max_wait: 1s\n    maxWait: 2s":      `line 5: "maxWait" is given twice, first on line 4`,
		kyc + "limit: 1\n  email: {}":              `line 5: "email" is given twice, first on line 2`,
		kyc + "limit: 1\nbulkheads: {}":            `line 5: "bulkheads" is given twice, first on line 1`,
		kyc + "limit: 1\n---\nall: {}":             `line 5: a second document begins`,
		kyc + "limit: 1 # caf\xe9\n\n":             `line 4: invalid trailing UTF-8 octet (value: 10); save the file as UTF-8`,
		kyc + "limit: 1\n   timeout: 1s":           `line 5: did not find expected key, while parsing a block mapping that began on line 2`,
		kyc + "&loop {<<: *loop}":                  `line 4: << merges more than 16 mappings, or one into itself`,
		kyc:                                        `line 3: the file ends after "kyc", so it may be half written`,
		"all:\n\tlimit: 1":                         `line 2: found character that cannot start any token; indent with spaces`,
		"all:\u00a0{}\nbulkheads: {}":              `line 2: mapping values are not allowed in this context; replace the non-breaking space`,
		"{\"bulkheads\": {\n// KYC\n\"kyc\": {}}}": `line 2: "// KYC \"kyc\"": a comment begins with #`,
		"bulkheads:\n \u00a0kyc: {limit: 1}":       `line 2: "\u00a0kyc": replace the non-breaking space`,
		"```yaml\nall: {}\n```":                    "line 1: found character that cannot start any token; remove the ``` lines",
		"kyc: {limit: 1}":                          `line 1: unknown field "kyc"; the top level has only "all" and "bulkheads"`,
		"bulkheads:\n  - name: kyc":                `line 1: "bulkheads": want "key: value" pairs`,
		"bulkheads: {[a]: {}}":                     `line 1: a key must be text`,
		"bulkh":                                    `line 1: want "key: value" pairs`,
		"":                                         `the file is empty; to clear all settings, write {}`,
		"# nothing\n---\n":                         `the file is empty`,
		"{}" + strings.Repeat(" ", 1<<20-1):        `the file is larger than 1 MiB`,

		// These are wrong only together with the code's settings.
		kyc + "reserved: 10\n    critical: true":                        `line 4: reserved: bulkhead kyc: Config.Reserved is 10: must be under Limit`,
		"all:\n  limit: 21\n  dry_run: true":                            `line 2: limit: bulkhead payment: Config.Limit is 21: must not exceed Ceiling (20)`,
		"all: {limit: 5}\nbulkheads:\n  payment: {limit: 21}":           `line 3: limit: bulkhead payment: `,
		"all: {ceiling: 5}\nbulkheads:\n  email: {max_wait: 1s}":        `line 1: ceiling: bulkhead email: `,
		"bulkheads:\n  email: {limit: 2}\n  kyc:\n    ceiling: 9\n    ": `line 4: ceiling: bulkhead kyc: `,
	} {
		assert.ErrorContains(t, bulkheadconfig.Apply(r, []byte(text)), "bulkheadconfig: "+want)
		require.Equal(t, before, configsOf(r), want)
	}
}

func TestADeletedSettingGoesBackToTheCode(t *testing.T) {
	for _, text := range []string{"{}", "bulkheads:\n  kyc:\n    # disabled: true\n", "all:\nbulkheads: {}", `{"all": null}`} {
		r := registryOf("kyc")
		require.NoError(t, bulkheadconfig.Apply(r, []byte("bulkheads: {kyc: {disabled: true, breaker: true, timeout: none}}")))
		require.NoError(t, bulkheadconfig.Apply(r, []byte(text)))
		assert.Equal(t, declaration("kyc"), r.Get("kyc").Config())
	}
}

func TestANameCanUndoWhatAllSwitchedOff(t *testing.T) {
	var r bulkhead.Registry
	cfg := declaration("kyc")
	cfg.Breaker = &bulkhead.BreakerConfig{MinCalls: 3}
	kyc, email := r.MustNew(cfg), r.MustNew(declaration("email"))
	require.NoError(t, bulkheadconfig.Apply(&r, []byte(`
bulkheads:
  kyc: {disabled: false, breaker: {cooldown: 1m}}
  email: {limit: 5}
all: {disabled: true, breaker: false}`)))
	assert.Equal(t, 10, kyc.Config().Limit)
	assert.Equal(t, &bulkhead.BreakerConfig{MinCalls: 3, Cooldown: time.Minute}, kyc.Config().Breaker)
	assert.Zero(t, email.Config().Limit)
}

func TestAnUnknownNameIsLoggedAndAppliesLater(t *testing.T) {
	t.Setenv("NAME", "kyc")
	log, r := captureLog(t), registryOf("email", "kyc", "payment")
	require.NoError(t, bulkheadconfig.Apply(r, []byte("bulkheads:\n  email: {}\n  paymnets: {limit: 3}\n  ${NAME}: {limit: 4}")))
	records := log.take()
	assert.Contains(t, records, "name=paymnets line=3 nearest=payment\n")
	assert.Equal(t, 2, strings.Count(records, "\n"))
	assert.Equal(t, 10, r.Get("kyc").Config().Limit, "a name is never expanded")
	assert.Equal(t, 3, r.MustNew(declaration("paymnets")).Config().Limit)
}

func TestLoadNamesTheFile(t *testing.T) {
	r, path := registryOf("kyc"), filepath.Join(t.TempDir(), "bulkheads.yaml")
	assert.ErrorIs(t, bulkheadconfig.Load(r, path), fs.ErrNotExist)
	write(t, path, "all: {limit: many}")
	assert.ErrorContains(t, bulkheadconfig.Load(r, path), path+": line 1: limit")

	const good = "all: {limit: 3}"
	write(t, path, good+strings.Repeat("\n", 1<<20))
	assert.ErrorContains(t, bulkheadconfig.Load(r, path), "larger than 1 MiB")
	write(t, path, good+strings.Repeat("\n", 1<<20-len(good)))
	require.NoError(t, bulkheadconfig.Load(r, path))
	assert.Equal(t, 3, r.Get("kyc").Config().Limit)
}

func FuzzAFileIsAppliedOrChangesNothing(f *testing.F) {
	f.Setenv("PAYMENT_LIMIT", "40")
	captureLog(f)
	for _, name := range []string{"v1.yaml", "v1.json"} {
		text := sample(f, name)
		for end := 0; end < len(text); end += 13 {
			f.Add(text[:end])
		}
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		r := registryOf("kyc", "payment")
		before := configsOf(r)
		if err := bulkheadconfig.Apply(r, []byte(text)); err != nil {
			assert.Regexp(t, `^bulkheadconfig: (line [1-9]\d*: |the file is )`, err.Error())
			assert.Equal(t, before, configsOf(r))
		}
	})
}

// Each round changes the limit of every bulkhead.
func BenchmarkReload(b *testing.B) {
	run := func(name string, registries, n int) {
		b.Run(name, func(b *testing.B) {
			rs := make([]bulkhead.Registry, registries)
			files := [2][]byte{[]byte("bulkheads:\n"), []byte("bulkheads:\n")}
			for i := range n {
				name := fmt.Sprint("outbound/host-", i)
				for j := range rs {
					rs[j].MustNew(declaration(name))
				}
				for j := range files {
					files[j] = fmt.Appendf(files[j], "  %s: {limit: %d, timeout: 2s, breaker: {cooldown: 10s}}\n", name, 20+j)
				}
			}
			for i := 0; b.Loop(); i++ {
				for j := range rs {
					require.NoError(b, bulkheadconfig.Apply(&rs[j], files[i%2]))
				}
			}
		})
	}
	for _, n := range []int{100, 1000, 10_000} {
		run(fmt.Sprint(n), 1, n)
	}
	// Ten small registries use as much memory as one of 1,000, so they show what the caches cost.
	run("in-tenths", 10, 100)
}
