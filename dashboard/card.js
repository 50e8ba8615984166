// Shows one bulkhead. Text from the server goes in through textContent alone, so
// a name is never read as markup.

const P99_WINDOW = 10; // seconds at most, and half of that at least

const $ = (selector, root = document) => root.querySelector(selector);
const instantiate = (template) => $(template).content.firstElementChild.cloneNode(true);

// show leaves unchanged text alone, so that it can be selected and copied.
function show(element, text, level) {
  if (element.textContent !== text) element.textContent = text;
  if (level) element.dataset.level = level;
}

class Card {
  element = instantiate("#card");
  link = instantiate("#link");
  near = false; // the screen
  latencies = []; // {started, uptime, count, counts} of the last few reports

  constructor({ id, name }) {
    this.element.id = id;
    this.link.href = $("h2 a", this.element).href = `#${id}`;
    show($(".name", this.element), name);
    show($("bdi", this.link), name);
    this.charts = CHARTS.map((chart) => {
      const element = instantiate("#chart");
      element.classList.add(chart.name);
      show($("h3", element), chart.title);
      $(".running", this.element).before(element);
      return element;
    });
  }

  update(report, stats) {
    this.stats = stats;
    this.now = new Date(report.now);
    this.p99 = this.nextP99(report, stats.latency);
    const { level, text } = stats.status;
    this.link.dataset.level = level;
    show($("span", this.link), text.toLowerCase());
    this.showStatus(level, text, sinceOf(stats.status, this.now));
    if (this.near) this.draw();
  }

  showStatus(level, text, since) {
    this.element.dataset.level = level;
    show($(".status", this.element), text);
    show($(".since", this.element), since);
  }

  // The history has no room for histograms, so the p99 comes from the page's own
  // readings. The buckets are too coarse to interpolate in, so it is a bound.
  nextP99({ started, uptime_seconds: uptime, bucket_bounds_seconds: bounds }, { count, counts }) {
    this.latencies = this.latencies.filter((old) => old.started === started && old.count <= count && uptime - old.uptime <= P99_WINDOW);
    this.latencies.push({ started, uptime, count, counts });
    const [from] = this.latencies;
    if (from.count === count || uptime - from.uptime < P99_WINDOW / 2) return "";
    let below = 0;
    const bucket = counts.findIndex((n, i) => (below += n - from.counts[i]) >= 0.99 * (count - from.count));
    return bucket < bounds.length ? `≤ ${duration(bounds[bucket])}` : `> ${duration(bounds.at(-1))}`;
  }

  // Only cards near the screen are drawn in full, which keeps a long page quick.
  draw() {
    const { element, stats } = this;
    show($(".settings", element), settingsOf(stats));
    drawSlots($(".slots", element), stats);
    CHARTS.forEach((chart, i) => drawChart(this.charts[i], chart, this));
    drawRunning($(".running", element), stats, this.now);
    const verdict = VERDICTS[stats.advice.verdict];
    show($(".verdict", element), verdict.text, verdict.level === "warn" && stats.status.level === "bad" ? "bad" : verdict.level);
    show($(".why", element), stats.advice.why);
    show($(".totals", element), totalsOf(stats));
  }
}

function drawSlots(element, stats) {
  element.dataset.level = stats.in_flight < stats.limit ? "ok" : stats.recent.levels.saturation === "bad" ? "bad" : "warn";
  show($(".value", element), `${whole(stats.in_flight)} / ${whole(stats.limit)}`);
  show($(".detail", element), stats.limit < stats.configured_limit ? `lowered from ${whole(stats.configured_limit)}` : "");
  $(".meter", element).style.setProperty("--cells", stats.limit > 0 && stats.limit <= 40 ? stats.limit : 1);
  $(".meter div", element).style.width = `${100 * Math.min(stats.in_flight / Math.max(stats.limit, 1), 1)}%`;
  show($(".queue", element), stats.waiting ? `${whole(stats.waiting)} waiting` : "Empty", stats.waiting ? "warn" : "ok");
  const circuit = stats.circuit === "closed" && stats.open_keys
    ? { level: "warn", text: `${whole(stats.open_keys)} ${stats.open_keys === 1 ? "key" : "keys"} open` }
    : CIRCUITS[stats.circuit];
  show($(".circuit", element), circuit.text, circuit.level);
}

function drawRunning(element, { running = [], overdue }, now) {
  element.hidden = !running.length;
  const list = $("ol", element);
  while (list.children.length > running.length) list.lastElementChild.remove();
  running.forEach((call, i) => {
    const row = list.children[i] ?? list.appendChild(instantiate("#call"));
    show($(".age", row), duration(call.age_seconds), i < overdue ? "bad" : "ok");
    show($(".target", row), [call.method, call.host].filter(Boolean).join(" "));
    show($(".about", row), present([i < overdue && "overdue", call.priority !== "normal" && call.priority, `from ${clockTime(now - 1000 * call.age_seconds)}`]));
  });
}
