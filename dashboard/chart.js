// Draws one figure of a bulkhead: its present value, over its history.

const WIDTH = 300; // of the viewBox
const HEIGHT = 60;
const LONGEST_SPAN = 15; // minutes

// Each chart plots the field of a point that key names, over a grey area for the
// field that context names. scale gives the top of the chart for the highest value.
const CHARTS = [
  {
    name: "saturation", title: "Time at capacity", key: "saturation", scale: () => 1, format: percent,
    level: ({ stats }) => stats.recent.levels.saturation,
    detail: ({ stats }) => `${percent(stats.saturation)} in the last minute`,
  },
  {
    name: "rejected", title: "Rejections", key: "rejected_per_second", context: "offered_per_second",
    scale: (most) => roundUp(Math.max(most, 1)), format: rate,
    level: ({ stats }) => stats.recent.levels.rejected,
    detail: ({ stats }) => `of ${rate(stats.recent.offered_per_second)} offered${stats.dry_run ? ", dry run" : ""}`,
  },
  {
    name: "failed", title: "Failed", key: "failed_share", scale: () => 1, format: percent,
    level: ({ stats }) => stats.recent.levels.failed,
    detail: ({ stats: { recent } }) =>
      recent.failed_share === undefined ? "no call ended" : `in the last ${duration(Math.ceil(recent.ended_window_seconds))}`,
  },
  {
    name: "mean", title: "Latency", key: "mean_seconds", scale: (most) => roundUpSeconds(Math.max(1.25 * most, 0.001)), format: duration,
    level: ({ stats }) => (stats.recent.stuck || stats.advice.verdict === "dependency_slow" ? stats.status.level : "ok"),
    // A mean knows nothing of the calls that have not ended, so a stuck one takes its place.
    value: ({ stats }) => stats.recent.stuck && `≥ ${duration(stats.oldest_seconds)}`,
    atLeast: ({ stats }, point) => (stats.recent.stuck ? stats.oldest_seconds - point.seconds_ago : 0),
    detail({ stats: { recent }, p99 }) {
      if (recent.mean_seconds === undefined) return recent.stuck ? "still running" : "no call ended";
      return recent.stuck ? `still running; mean ${duration(recent.mean_seconds)}` : `mean${p99 ? `; p99 ${p99}` : ""}`;
    },
  },
];

// roundUp returns the first of 1, 2, 3, 5 and 10 times a power of ten that holds n.
function roundUp(n) {
  const power = 10 ** Math.floor(Math.log10(n));
  return power * [1, 2, 3, 5, 10].find((step) => step * power >= n * 0.9999);
}

function roundUpSeconds(seconds) {
  const unit = seconds > 1800 ? 3600 : seconds > 100 ? 60 : 1;
  return unit * roundUp(seconds / unit);
}

function drawChart(element, chart, card) {
  const value = card.stats.recent[chart.key];
  element.dataset.level = chart.level(card);
  show($(".value", element), chart.value?.(card) || (value === undefined ? "–" : chart.format(value)));
  show($(".detail", element), chart.detail(card));
  if (card.stats.history) drawPlot(element, chart, card);
}

function drawPlot(element, chart, card) {
  const { history, status } = card.stats;
  const points = history.map((point) => {
    const least = chart.atLeast?.(card, point) ?? 0;
    return least > (point[chart.key] ?? 0) ? { ...point, [chart.key]: least } : point;
  });
  const minutes = Math.min(Math.floor(points[0].seconds_ago / 60) + 1, LONGEST_SPAN);
  const across = (secondsAgo) => Math.max(1 - secondsAgo / 60 / minutes, 0);
  const top = chart.scale(Math.max(...points.map((p) => p[chart.context ?? chart.key] ?? 0)));

  // A run is a stretch of points that all have a value.
  const runs = (key) => {
    const all = [[]];
    for (const p of points) {
      if (p[key] === undefined) all.push([]);
      else all.at(-1).push([(WIDTH * across(p.seconds_ago)).toFixed(1), (HEIGHT * (1 - p[key] / top)).toFixed(1)]);
    }
    return all.filter((run) => run.length);
  };
  const line = (run) => `M${run[0]}L${run.join(" ")}`;
  const area = (run) => `${line(run)}V${HEIGHT}H${run[0][0]}Z`;
  const main = runs(chart.key);
  $(".line", element).setAttribute("d", main.map(line).join(""));
  $(".area", element).setAttribute("d", main.map(area).join(""));
  $(".context", element).setAttribute("d", runs(chart.context).map(area).join(""));
  const onset = status.since && across((card.now - new Date(status.since)) / 1000);
  $(".onset", element).setAttribute("d", onset ? `M${WIDTH * onset},0V${HEIGHT}` : "");
  show($(".top", element), chart.format(top));

  // Up to three round times of day, each under its own place.
  const every = 60_000 * (minutes <= 3 ? 1 : minutes <= 6 ? 2 : 5);
  [...$(".times", element).children].reverse().forEach((label, i) => {
    const time = every * (Math.floor(card.now / every) - i);
    const place = across((card.now - time) / 1000);
    show(label, place ? clockMinute(time) : "");
    label.style.left = `${100 * place}%`;
  });
}
