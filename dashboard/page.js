// Polls the JSON form and keeps the document in step.

const PERIOD = 1000; // ms between an answer and the next request
const PATIENCE = 3000; // ms without an answer before the figures count as old
const GIVE_UP = 15000; // ms before a request is dropped for a new one
const MOST_HISTORIES = 100; // in one request, which keeps its address under the limits of proxies
const RANK = { bad: 0, warn: 1, ok: 2, idle: 2 };

let cards = new Map(); // by id, in the order shown
let reportedIds; // as one string
let answeredAt; // the server's time in the last answer
let wake = () => {}; // ends the pause between two requests

const watcher = new IntersectionObserver((changes) => {
  for (const { target, isIntersecting } of changes) {
    const card = cards.get(target.id);
    if (!card) continue;
    card.near = isIntersecting;
    if (card.near) card.draw();
    if (card.near && !card.stats.history) wake();
  }
}, { rootMargin: "100% 0px" });

// arrange makes wanted the children of parent. An element that is moved loses the
// focus, so the one that has it stays, and the others move around it.
function arrange(parent, wanted) {
  const keep = new Set(wanted);
  for (const child of [...parent.children]) if (!keep.has(child)) child.remove();
  const focused = wanted.find((child) => child.contains(document.activeElement));
  let next = parent.firstElementChild;
  for (const child of wanted) {
    if (child === next || child === focused) next = child.nextElementSibling;
    else parent.insertBefore(child, next);
  }
}

// Trouble comes first. The sort starts from the order shown, so a card moves no
// further than it must, and the page stays readable while a status flickers.
function updateCards(report) {
  const ids = report.bulkheads.map((stats) => stats.id).join();
  if (ids !== reportedIds) {
    const before = cards;
    cards = new Map(report.bulkheads.map((stats) => [stats.id, before.get(stats.id) ?? new Card(stats)]));
    for (const [id, card] of before) if (!cards.has(id)) watcher.unobserve(card.element);
    for (const card of cards.values()) watcher.observe(card.element);
    reportedIds = ids;
  }
  for (const stats of report.bulkheads) cards.get(stats.id).update(report, stats);
  cards = new Map([...cards].sort(([, a], [, b]) => RANK[a.stats.status.level] - RANK[b.stats.status.level]));
  arrange($("main"), [...cards.values()].map((card) => card.element));
}

function drawSummary() {
  const at = (...levels) => [...cards.values()].filter((card) => levels.includes(card.stats.status.level));
  const [trouble, healthy, idle] = [at("bad", "warn"), at("ok"), at("idle")];
  const text = trouble.length
    ? `${whole(trouble.length)} of ${whole(cards.size)} ${trouble.length === 1 ? "needs" : "need"} attention`
    : present([healthy.length && `${whole(healthy.length)} healthy`, idle.length && `${whole(idle.length)} idle`]) || "No bulkheads yet";
  show($("#summary"), text, (trouble[0] ?? healthy[0])?.stats.status.level ?? "idle");
  document.title = `${text} · Bulkheads`;

  // The focus goes on to the card when its link is no longer needed.
  const focused = [...cards.values()].find((card) => card.link === document.activeElement);
  arrange($("#trouble"), trouble.map((card) => card.link));
  if (focused && !focused.link.isConnected) focused.element.focus({ preventScroll: true });
}

// The text stands still while it is selected, so that what is copied is what was read.
function drawYAML(text) {
  if (getSelection().type === "Range" && getSelection().containsNode($("#yaml pre"), true)) return;
  show($("#yaml pre"), text || "# No bulkhead has advice yet.");
  show($("#yaml button"), "Copy");
}

// The clipboard's own API is missing on plain HTTP, where this page usually is.
$("#yaml button").onclick = ({ target }) => {
  getSelection().selectAllChildren($("#yaml pre"));
  if (!document.execCommand("copy")) return;
  getSelection().removeAllRanges();
  show(target, "Copied");
};

function showReport(report) {
  const first = !answeredAt;
  answeredAt = new Date(report.now);
  document.body.classList.remove("stale");
  $("#offline").hidden = true;
  show($("#updated"), `Live, ${clockTime(answeredAt)}`, "ok");
  updateCards(report);
  drawSummary();
  drawYAML(report.advice_yaml);
  // The browser looked for the card of the address before there was one.
  if (first && cards.has(location.hash.slice(1))) location.replace(location.href);
}

// The banner scrolls with the page, so as to cover nothing, and each card says it too.
function showOutage(cause) {
  document.body.classList.add("stale");
  const age = answeredAt ? ` The figures below are from ${clockTime(answeredAt)}.` : "";
  $("#offline").hidden = false;
  show($("#offline"), `${cause}.${age} Trying again.`);
  show($("#summary"), "State unknown", "idle");
  show($("#updated"), "Not live", "bad");
  for (const card of cards.values()) card.showStatus("idle", "Not live", `at ${clockTime(answeredAt)}: ${card.stats.status.text.toLowerCase()}`);
  document.title = "No answer · Bulkheads";
}

// The page's own address, whatever the prefix. The query stays, as it may hold a token.
const source = new URL(location.href);
source.searchParams.set("format", "json");
source.username = source.password = source.hash = "";
$("#json").href = source;

async function fetchReport() {
  const address = new URL(source);
  const near = [...cards.values()].filter((card) => card.near);
  for (const card of near.slice(0, MOST_HISTORIES)) address.searchParams.append("history", card.stats.id);
  const silent = () => Promise.reject(new Error("The server is not answering"));
  const response = await fetch(address, { signal: AbortSignal.timeout(GIVE_UP) }).catch(silent);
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

for (;;) {
  const watchdog = setTimeout(showOutage, PATIENCE, "The server is not answering");
  try {
    showReport(await fetchReport());
  } catch (error) {
    showOutage(error.message);
  }
  clearTimeout(watchdog);
  await new Promise((resolve) => setTimeout((wake = resolve), PERIOD));
}
