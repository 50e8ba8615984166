// Turns figures into words. Nothing here touches the document.

const CIRCUITS = {
  closed: { level: "ok", text: "Closed" },
  half_open: { level: "warn", text: "Half-open" },
  open: { level: "bad", text: "Open" },
  forced_open: { level: "bad", text: "Forced open" },
};

const VERDICTS = {
  no_data: { level: "idle", text: "No advice yet." },
  right: { level: "ok", text: "The limit is right." },
  generous: { level: "ok", text: "The limit is generous." },
  too_small: { level: "warn", text: "The limit is too small." },
  over_ceiling: { level: "warn", text: "The load is over the ceiling." },
  dependency_slow: { level: "warn", text: "The dependency is slow." },
};

const whole = new Intl.NumberFormat("en-US").format;
const twoDigits = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 2 }).format;
const compact = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 }).format;

const rate = (n) => `${n < 100 ? twoDigits(n) : compact(n)}/s`;

// percent never rounds a few to none.
function percent(share = 0) {
  return share > 0 && share < 0.01 ? "<1%" : `${Math.round(100 * share)}%`;
}

function duration(seconds) {
  if (seconds >= 3600) return `${twoDigits(seconds / 3600)} h`;
  if (seconds >= 120) return `${twoDigits(seconds / 60)} min`;
  if (seconds >= 0.9995) return `${compact(seconds)} s`;
  return seconds >= 0.0009995 ? `${compact(seconds * 1e3)} ms` : `${compact(Math.round(seconds * 1e6))} µs`;
}

const clockTime = (time) => new Date(time).toLocaleTimeString([], { hourCycle: "h23" });
const clockMinute = (time) => new Date(time).toLocaleTimeString([], { hour: "2-digit", minute: "2-digit", hourCycle: "h23" });

function sinceOf({ since, or_earlier: orEarlier }, now) {
  if (!since) return "";
  const seconds = Math.max(Math.round((now - new Date(since)) / 1000), 1);
  const length = duration(seconds < 120 ? seconds : seconds - (seconds % 60));
  return `since ${clockTime(since)}${orEarlier ? " or earlier" : ` (${length})`}`;
}

const present = (parts) => parts.filter(Boolean).join(" · ");

function settingsOf(stats) {
  return present([
    stats.critical && "critical",
    stats.dry_run && "dry run",
    stats.timeout_seconds ? `timeout ${duration(stats.timeout_seconds)}` : "no timeout",
    stats.ceiling && `ceiling ${whole(stats.ceiling)}`,
  ]);
}

function totalsOf(stats) {
  const count = (n, what) => n && `${whole(n)} ${what}`;
  const reasons = Object.entries(stats.rejected_by)
    .filter(([, n]) => n)
    .map(([reason, n]) => `${reason.replaceAll("_", " ")} ${whole(n)}`);
  return present([
    `In all: ${whole(stats.admitted)} admitted`,
    count(stats.rejected, `rejected (${reasons.join(", ")})`),
    count(stats.would_reject, "would have been rejected"),
    count(stats.failed, "failed"),
    count(stats.timed_out, "timed out"),
    count(stats.panicked, "panicked"),
    count(stats.fallbacks, "fell back"),
    count(stats.skipped, "skipped"),
    count(stats.abandoned_bodies, "left a response body open"),
  ]);
}
