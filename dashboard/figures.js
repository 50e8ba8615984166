// Turns the counters of the JSON form into rates, a status and words. Nothing
// here touches the document.

const WINDOW = 5; // seconds behind each rate
const HISTORY = 300; // seconds in a chart

// Series is what the page remembers of one bulkhead.
class Series {
  samples = []; // {started, uptime, stats}, back to the start of the window
  points = []; // {at, ...rates}, back to the start of the chart

  add({ started, uptime_seconds: uptime, bucket_bounds_seconds: bounds }, stats) {
    const at = Date.now() / 1000;
    const last = this.samples.at(-1);
    if (started !== last?.started) this.samples = []; // another process, with counters of its own
    else if (uptime - last.uptime > 2 * WINDOW) this.points.push({ at }); // no line across an outage
    this.samples.push({ started, uptime, stats });
    while (this.samples.length > 2 && uptime - this.samples[1].uptime >= WINDOW - 0.5) this.samples.shift();
    const from = this.samples[0];
    this.stats = stats;
    this.now = uptime > from.uptime ? rates(from.stats, stats, uptime - from.uptime, bounds) : null;
    this.points.push({ at, ...this.now });
    while (at - this.points[0].at > HISTORY) this.points.shift();
    this.status = statusOf(stats, this.now);
  }
}

function rates(a, b, seconds, bounds) {
  const more = (key) => b[key] - a[key];
  const ended = b.latency.count - a.latency.count;
  const offered = more("admitted") + more("rejected");
  const rejected = more("rejected") + more("would_reject");
  const judged = more("succeeded") + more("failed");
  // The buckets are too coarse to interpolate in, so the p99 is given as a bound.
  let below = 0;
  const bucket = b.latency.counts.findIndex((n, i) => (below += n - a.latency.counts[i]) >= 0.99 * ended);
  return {
    saturation: Math.min(more("saturated_seconds") / seconds, 1),
    offered: offered / seconds,
    rejected: rejected / seconds,
    rejectedShare: offered ? Math.min(rejected / offered, 1) : 0,
    onlyWouldReject: b.dry_run && more("rejected") === 0,
    shutDown: b.rejected_by.shutdown > a.rejected_by.shutdown,
    failedShare: judged ? more("failed") / judged : 0,
    abandoned: more("abandoned_bodies"),
    mean: ended ? (b.latency.sum_seconds - a.latency.sum_seconds) / ended : undefined,
    p99: bucket < bounds.length ? `≤ ${duration(bounds[bucket])}` : `> ${duration(bounds.at(-1))}`,
  };
}

const shareLevel = (share, warn, bad) => (share >= bad ? "bad" : share > warn ? "warn" : "ok");
const saturationLevel = (share) => shareLevel(share, 0.1, 0.5);
const failureLevel = (now) => shareLevel(now?.failedShare, 0.05, 0.5);

function rejectionLevel(stats, now) {
  if (!now?.rejected) return "ok";
  if (now.onlyWouldReject) return "warn";
  return stats.critical ? "bad" : shareLevel(now.rejectedShare, 0, 0.1);
}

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

// statusOf names the worst thing that is true of a bulkhead. now is null until
// there are two readings.
function statusOf(stats, now) {
  const circuit = CIRCUITS[stats.circuit];
  const saturation = now?.saturation ?? stats.saturation;
  const slow = stats.advice.verdict === "dependency_slow";
  const rejecting = `${now?.onlyWouldReject ? "Would reject" : "Rejecting"} ${percent(now?.rejectedShare)}`;
  const findings = [
    [now?.shutDown ? "bad" : "ok", "Shut down"],
    [stats.limit === 0 ? "bad" : "ok", "Limit is 0"],
    [circuit.level, `Circuit ${circuit.text.toLowerCase()}`],
    [rejectionLevel(stats, now), slow ? `Slow, ${rejecting.toLowerCase()}` : rejecting],
    [failureLevel(now), `Failing ${percent(now?.failedShare)}`],
    [saturationLevel(saturation), slow ? "Slow, at capacity" : "At capacity"],
    [slow ? "warn" : "ok", "Slow"],
    [now?.abandoned ? "warn" : "ok", "Response bodies left open"],
  ];
  const idle = !stats.in_flight && !(now ? now.offered : stats.admitted);
  const [level, text] =
    findings.find(([level]) => level === "bad") ??
    findings.find(([level]) => level === "warn") ??
    (idle ? ["idle", "Idle"] : ["ok", "Healthy"]);
  return { level, text };
}

const whole = new Intl.NumberFormat("en-US").format;
const twoDigits = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 2 }).format;
const compact = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 }).format;

const rate = (n) => `${n < 100 ? twoDigits(n) : compact(n)}/s`;

// percent never rounds a few to none.
function percent(share = 0) {
  return share > 0 && share < 0.01 ? "<1%" : `${Math.round(100 * share)}%`;
}

function duration(seconds) {
  if (seconds >= 0.9995) return `${compact(seconds)} s`;
  return seconds >= 0.0009995 ? `${compact(seconds * 1e3)} ms` : `${compact(Math.round(seconds * 1e6))} µs`;
}

// roundUp returns the first of 1, 2, 3, 5 and 10 times a power of ten that holds n.
function roundUp(n) {
  const power = 10 ** Math.floor(Math.log10(n));
  return power * [1, 2, 3, 5, 10].find((step) => step * power >= n * 0.9999);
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
