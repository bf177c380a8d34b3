// Talks to the server, and wires the controls to it.

const TYPING_PAUSE_MS = 150;
const HEALTH_EVERY_MS = 5000;

let token = sessionStorage.getItem("segrank-token");
let pinned = null;
let shownResult = null;
let latestSearch = 0;
let latestQuestion = 0;
let timer = null;

function askForToken() {
  byId("token-note").textContent = token ? "That token was refused." : "It is kept in this tab only.";
  if (!byId("token-dialog").open) byId("token-dialog").showModal();
}

async function call(path, body) {
  const headers = { ...(token && { Authorization: `Bearer ${token}` }), ...(body && { "Content-Type": "application/json" }) };
  const options = { method: body ? "POST" : "GET", headers, body: JSON.stringify(body) };
  const response = await fetch(`console/${path}`, options).catch(() => {
    throw new Error("the server cannot be reached");
  });
  if (response.status === 401) askForToken();
  const reply = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(reply.error?.message ?? `the server answered ${response.status}`);
  return reply;
}

function showError(error) {
  byId("error").textContent = error?.message ?? "";
  byId("error").hidden = !error;
  byId("results").classList.toggle("stale", Boolean(error));
  byId("copy-python").disabled = byId("copy-json").disabled = Boolean(error) || !shownResult;
}

function showHint(text) {
  byId("hint").textContent = text;
  byId("hint").hidden = !text;
  byId("comparison").hidden = Boolean(text);
}

async function search() {
  const own = ++latestSearch;
  try {
    const ranking = readRanking();
    const after = toRequest(ranking);
    const before = toRequest(pinned ?? withoutRules(ranking));
    const result = before && after && (await call("compare", { collection: schema.name, before, after }));
    if (own !== latestSearch) return;
    shownResult = result;
    showError(null);
    showHint(result ? "" : "Give a query, then add a rule or move a weight to see what it changes.");
    byId("before-note").textContent = pinned ? "the pinned ranking" : "no rules, equal weights";
    byId("unpin").hidden = !pinned;
    if (result) showComparison(result);
    if (result && byId("why-id").value) await askWhy();
  } catch (error) {
    if (own === latestSearch) showError(error);
  }
}

function searchSoon() {
  if (!schema) return;
  refreshControls();
  clearTimeout(timer);
  timer = setTimeout(search, TYPING_PAUSE_MS);
}

async function askWhy() {
  const [own, id] = [++latestQuestion, byId("why-id").value];
  let lines = [];
  try {
    const request = toRequest(readRanking());
    if (!request) throw new Error("give a query first");
    const finding = id && (await call("why", { collection: schema.name, id, request }));
    if (finding) lines = [`${id}: ${finding.message}`, ...finding.lines];
  } catch (error) {
    lines = [error.message];
  }
  if (own === latestQuestion) byId("why-answer").replaceChildren(...lines.map((line) => element("p", {}, line)));
}

async function copyRequest(kind) {
  const text = shownResult[kind];
  byId("copy-text").textContent = text;
  try {
    await navigator.clipboard.writeText(text);
    byId("copy-note").textContent = "Copied";
  } catch {
    // Browsers offer no clipboard to a page that came over plain HTTP from another machine.
    byId("copy-note").textContent = "Select and copy";
  }
  byId("copy-dialog").showModal();
}

async function openCollection() {
  const name = byId("collection").value;
  const described = await call(`collection?${new URLSearchParams({ name })}`);
  if (name !== byId("collection").value) return;
  resetEditor(described);
  pinned = null;
  byId("size").textContent = `${counted(schema.rows, "row")} in ${counted(schema.segments, "segment")}`;
  searchSoon();
}

async function checkHealth() {
  if (document.hidden || byId("token-dialog").open) return;
  try {
    showHealth(await call("health"));
  } catch (error) {
    byId("health").replaceChildren(span("", span("dot failed"), error.message));
  }
}

async function start() {
  const { collections } = await call("collections");
  showError(null);
  checkHealth();
  byId("collection").replaceChildren(...collections.map(option));
  if (collections.length) await openCollection();
  else showHint("There are no collections yet. Make one with segrank load, then reload this page.");
}

function onSubmit(form, action) {
  byId(form).addEventListener("submit", (event) => {
    event.preventDefault();
    action();
  });
}

const actions = {
  "add-boost": addBoost,
  "add-value": addFieldValue,
  "add-decay": addDecay,
  "copy-python": () => copyRequest("python"),
  "copy-json": () => copyRequest("json"),
  pin: () => ((pinned = readRanking()), search()),
  unpin: () => ((pinned = null), search()),
};
for (const [id, action] of Object.entries(actions)) byId(id).addEventListener("click", () => schema && action());
for (const id of ["query", "limit", "editor"]) {
  for (const kind of ["input", "change"]) byId(id).addEventListener(kind, searchSoon);
}
byId("collection").addEventListener("change", () => openCollection().catch(showError));
byId("results").addEventListener("pointerover", highlightPair);
onSubmit("why-form", askWhy);
onSubmit("token-form", () => {
  token = byId("token").value.trim();
  sessionStorage.setItem("segrank-token", token);
  byId("token-form").reset();
  byId("token-dialog").close();
  start().catch(showError);
});
const resizes = new ResizeObserver(drawLinks);
for (const side of ["before", "after"]) resizes.observe(byId(side));
setInterval(checkHealth, HEALTH_EVERY_MS);
start().catch(showError);
