// Polls the JSON form and keeps the document in step. Text from the server goes
// in through textContent alone, so a name is never read as markup.

const PERIOD = 1000; // ms between an answer and the next request
const PATIENCE = 3000; // ms without an answer before the figures count as old
const GIVE_UP = 15000; // ms before a request is dropped for a new one
const MOST_LINKS = 12;

const $ = (selector, root = document) => root.querySelector(selector);
const instantiate = (template) => $(template).content.firstElementChild.cloneNode(true);

// show leaves unchanged text alone, so that it can be selected and copied.
function show(element, text, level) {
  if (element.textContent !== text) element.textContent = text;
  if (level) element.dataset.level = level;
}

// Each chart plots the field of a point that key names, over a grey area for the
// field that context names. scale gives the top of the chart for the highest value.
const CHARTS = [
  {
    title: "Time at capacity", key: "saturation", scale: () => 1, format: percent,
    level: ({ now }) => saturationLevel(now?.saturation),
    detail: ({ stats }) => `${percent(stats.saturation)} over the last minute`,
  },
  {
    title: "Rejections", key: "rejected", context: "offered", scale: (most) => roundUp(Math.max(most, 1)), format: rate,
    level: ({ stats, now }) => rejectionLevel(stats, now),
    detail: ({ now }) => (now ? `of ${rate(now.offered)} offered${now.onlyWouldReject ? ", dry run" : ""}` : ""),
  },
  {
    title: "Mean latency", key: "mean", scale: (most) => roundUp(Math.max(1.25 * most, 0.001)), format: duration,
    level: ({ stats, status }) => (stats.advice.verdict === "dependency_slow" ? status.level : "ok"),
    detail: ({ now }) => (!now ? "" : now.mean === undefined ? "no call ended" : `p99 ${now.p99}`),
  },
];

function drawChart(element, chart, series) {
  const { now, points } = series;
  const value = now?.[chart.key];
  element.dataset.level = chart.level(series);
  show($(".value", element), value === undefined ? "–" : chart.format(value));
  show($(".detail", element), chart.detail(series));

  const end = points.at(-1).at;
  const minutes = Math.max(Math.ceil((end - points[0].at) / 60), 1);
  const top = chart.scale(Math.max(...points.map((p) => p[chart.context ?? chart.key] ?? 0)));
  const x = (p) => (300 - (5 * (end - p.at)) / minutes).toFixed(1);
  // A run is a stretch of points that all have a value.
  const runs = (key) => {
    const all = [[]];
    for (const p of points) {
      if (p[key] === undefined) all.push([]);
      else all.at(-1).push([x(p), (60 - (60 * p[key]) / top).toFixed(1)]);
    }
    return all.filter((run) => run.length);
  };
  const line = (run) => `M${run[0]}L${run.join(" ")}`;
  const area = (run) => `${line(run)}V60H${run[0][0]}Z`;
  const main = runs(chart.key);
  $(".line", element).setAttribute("d", main.map(line).join(""));
  $(".area", element).setAttribute("d", main.map(area).join(""));
  $(".context", element).setAttribute("d", runs(chart.context).map(area).join(""));
  show($(".top", element), chart.format(top));
  show($(".from", element), `${minutes} min ago`);
}

function drawSlots(element, { stats, now }) {
  const full = stats.in_flight >= stats.limit;
  element.dataset.level = !full ? "ok" : saturationLevel(now?.saturation ?? stats.saturation) === "bad" ? "bad" : "warn";
  show($(".value", element), `${whole(stats.in_flight)} / ${whole(stats.limit)}`);
  show($(".detail", element), stats.limit < stats.configured_limit ? `lowered from ${whole(stats.configured_limit)}` : "");
  $(".meter", element).style.setProperty("--cells", stats.limit > 0 && stats.limit <= 40 ? stats.limit : 1);
  $(".meter div", element).style.width = `${100 * Math.min(stats.in_flight / Math.max(stats.limit, 1), 1)}%`;
  show($(".queue", element), stats.waiting ? `${whole(stats.waiting)} waiting` : "Empty", stats.waiting ? "warn" : "ok");
  show($(".circuit", element), CIRCUITS[stats.circuit].text, CIRCUITS[stats.circuit].level);
  show($(".failed", element), now ? percent(now.failedShare) : "–", failureLevel(now));
}

class Card {
  series = new Series();
  element = instantiate("#card");
  link = document.createElement("a");

  constructor(index) {
    this.element.id = `bulkhead-${index + 1}`;
    this.link.href = `#${this.element.id}`;
    this.charts = CHARTS.map((chart) => {
      const element = instantiate("#chart");
      element.classList.add(chart.key);
      show($("h3", element), chart.title);
      $(".advice", this.element).before(element);
      return element;
    });
  }

  // Only cards near the screen are drawn in full, which keeps a long page quick.
  draw() {
    const { element, series } = this;
    const { stats, status } = series;
    element.dataset.level = status.level;
    show($(".name", element), stats.name);
    show($(".status", element), status.text);
    show(this.link, `${stats.name}: ${status.text.toLowerCase()}`, status.level);
    if (!this.near) return;
    show($(".settings", element), settingsOf(stats));
    drawSlots($(".slots", element), series);
    CHARTS.forEach((chart, i) => drawChart(this.charts[i], chart, series));
    const verdict = VERDICTS[stats.advice.verdict];
    show($(".verdict", element), verdict.text, verdict.level === "warn" && status.level === "bad" ? "bad" : verdict.level);
    show($(".why", element), stats.advice.why);
    show($(".totals", element), totalsOf(stats));
  }
}

let cards = new Map(); // by element, in the order of the report
let names; // of the cards
let answeredAt; // the Date of the last answer

const watcher = new IntersectionObserver((changes) => {
  for (const { target, isIntersecting } of changes) {
    const card = cards.get(target);
    if (!card) continue;
    card.near = isIntersecting;
    card.draw();
  }
}, { rootMargin: "100% 0px" });

// The cards keep their order, because a page that reshuffles cannot be read.
// The links at the top lead to those in trouble, worst first.
function drawSummary() {
  const at = (level) => [...cards.values()].filter((card) => card.series.status.level === level);
  const trouble = [...at("bad"), ...at("warn")];
  let text = cards.size ? `${whole(cards.size)} of ${whole(cards.size)} healthy` : "No bulkheads were passed to the handler";
  if (trouble.length) text = `${whole(trouble.length)} of ${whole(cards.size)} ${trouble.length === 1 ? "needs" : "need"} attention`;
  show($("#summary"), text, trouble[0]?.series.status.level ?? (cards.size ? "ok" : "idle"));
  document.title = `${text} · Bulkheads`;

  const nav = $("#trouble");
  const links = trouble.slice(0, MOST_LINKS).map((card) => card.link);
  if (links.length !== nav.children.length || links.some((link, i) => link !== nav.children[i])) nav.replaceChildren(...links);
}

function showReport(report) {
  const reported = JSON.stringify(report.bulkheads.map((stats) => stats.name));
  if (reported !== names) {
    watcher.disconnect();
    cards = new Map(report.bulkheads.map((_, i) => new Card(i)).map((card) => [card.element, card]));
    $("main").replaceChildren(...cards.keys());
    for (const element of cards.keys()) watcher.observe(element);
    names = reported;
  }
  [...cards.values()].forEach((card, i) => {
    card.series.add(report, report.bulkheads[i]);
    card.draw();
  });
  drawSummary();
  answeredAt = new Date();
  document.body.classList.remove("stale");
  $("#offline").hidden = true;
  show($("#updated"), `Live, ${answeredAt.toLocaleTimeString()}`, "ok");
}

function showOutage(cause) {
  document.body.classList.add("stale");
  const age = answeredAt ? ` The figures below are from ${answeredAt.toLocaleTimeString()}.` : "";
  $("#offline").hidden = false;
  show($("#offline"), `${cause}.${age} Trying again.`);
  show($("#summary"), "State unknown", "idle");
  show($("#updated"), "Not live", "bad");
  document.title = "No answer · Bulkheads";
}

// The page's own address, whatever the prefix. The query stays, as it may hold a token.
const source = new URL(location.href);
source.searchParams.set("format", "json");
source.username = source.password = source.hash = "";
$("#json").href = source;

async function fetchReport() {
  const silent = () => Promise.reject(new Error("The server is not answering"));
  const response = await fetch(source, { signal: AbortSignal.timeout(GIVE_UP) }).catch(silent);
  if (!response.ok) throw new Error(`The server answers with status ${response.status}`);
  const text = await response.text().catch(silent);
  try {
    const report = JSON.parse(text);
    if (Array.isArray(report.bulkheads)) return report;
  } catch {
    // A proxy's login page, most likely.
  }
  throw new Error("The server answers with something other than the figures");
}

async function poll() {
  const watchdog = setTimeout(showOutage, PATIENCE, "The server is not answering");
  try {
    showReport(await fetchReport());
  } catch (error) {
    showOutage(error.message);
  }
  clearTimeout(watchdog);
  setTimeout(poll, PERIOD);
}

poll();
