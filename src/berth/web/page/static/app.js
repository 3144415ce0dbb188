// The frame around the views, and the one loop: something changes, and all is drawn again.

const VIEWS = [
  { id: "replay", title: "Replay", draw: replayView, isShown: (model) => model.comparison },
  { id: "nodes", title: "Nodes", draw: nodesView, lists: "nodes" },
  { id: "queues", title: "Queues", draw: queuesView, lists: "queues" },
  { id: "waiting", title: "Waiting", draw: waitingView, lists: "waiting" },
  { id: "jobs", title: "Jobs", draw: jobsView, lists: "jobs" },
  { id: "operations", title: "Operations", draw: operationsView, lists: "operations" },
  { id: "network", title: "Network", draw: networkView, lists: "domains", isShown: (model) => model.trees.length },
  { id: "changes", title: "Changes", draw: changesView, lists: "changes", isShown: (model) => model.evictions.length || model.seeksMoves },
  { id: "usage", title: "Usage", draw: usageView, isShown: (model) => model.usage },
];
const KIND_TITLES = { plan: "Plan", replay: "Replay", cluster: "Live", workstation: "Live" };
const STATE_TITLES = { connecting: "Connecting", locked: "Locked", disconnected: "Disconnected", stalled: "No answer" };

const ACTIONS = {
  theme() {
    const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    const other = (document.documentElement.dataset.theme ?? preferred) === "dark" ? "light" : "dark";
    document.documentElement.dataset.theme = remembered("localStorage", "berth theme", other);
  },
  help() {
    show(byId("help"), h("h2", "Keys"), facts(KEYS.map(([key, does]) => [h("kbd", key), does])),
      h("button", { "data-action": "closeHelp" }, "Close"));
    byId("help").showModal();
  },
  closeHelp: () => byId("help").close(),
  more({ list, rows }) {
    history.replaceState(history.state, "", addressWith({ rows: new Map([...here.rows, [list, Number(rows)]]) }));
    here = readAddress();
    render();
  },
};

const source = new (byId("picture") ? FileSource : LiveSource)(renderSoon);
let lastScene;
let mapShown;
let isRenderDue = false;
let arrival = { before: {} };

function renderSoon() {
  if (isRenderDue) return;
  isRenderDue = true;
  setTimeout(render);
}

/** What all drawing functions share. Its costly parts last until the model or the search changes. */
function sceneOf(model) {
  const isSameModel = lastScene?.model === model;
  const finds = isSameModel && lastScene.search === here.search ? lastScene.finds : findAll(model);
  const palette = isSameModel ? lastScene.palette : paletteOf(model);
  lastScene = { model, source, finds, palette, search: here.search, now: source.now ?? model.time };
  return lastScene;
}

function findAll(model) {
  const test = searchFor(here.search);
  const [evictions, moves] = [model.evictions, model.moves].map((all) => all.filter(test.change));
  return {
    evictions,
    moves,
    changes: [...evictions, ...moves],
    rejected: model.rejected.filter(test.job),
    isOn: test.isOn,
    pod: test.pod,
    pods: test.isOn && model.pods.some(test.pod),
    nodes: [...model.nodes.values()].filter(test.node),
    queues: [...model.queues.values()].filter(test.queue),
    waiting: model.waiting.filter(test.job),
    jobs: [...model.jobs.values()].filter(test.job),
    operations: model.operations.filter(test.operation),
    domains: model.trees.flatMap((tree) => tree.domains).filter(test.domain),
  };
}

function render() {
  isRenderDue = false;
  source.forgetWishes?.();
  const { model, state } = source;
  document.body.dataset.state = state;
  show(byId("status"), status());
  const focused = document.activeElement;
  const followed = focused.getAttribute("href");
  const pane = focused.closest("#view, #details");
  if (model && !model.notice) renderScene(sceneOf(model));
  else renderBare();
  // Rows come and go, and the focus belongs to the thing, not to its place in the list.
  if (pane && followed && document.activeElement.getAttribute("href") !== followed) {
    pane.querySelector(`[href="${CSS.escape(followed)}"]`)?.focus({ preventScroll: true });
  }
  if (model && arrival) arrive();
}

/** Back returns to where the view was scrolled. A new link shows what it names, and focuses the panel. */
function arrive() {
  const { before } = arrival;
  const [view, details] = [byId("view"), byId("details")];
  arrival = null;
  if (history.state) view.scrollTop = history.state.top;
  else if (here.view !== before.view) view.scrollTop = 0;
  byId("tabs").querySelector("[aria-current]")?.scrollIntoView({ block: "nearest", inline: "nearest" });
  if (here.name === before.name) return;
  details.scrollTop = 0;
  if (!here.kind) return;
  if (!history.state) view.querySelector(".stop[aria-current]")?.scrollIntoView({ block: "nearest" });
  details.focus({ preventScroll: true });
}

let scrollTimer;

/** Browsers limit how often the history may be written. */
function noteScrolling(delay) {
  clearTimeout(scrollTimer);
  const { hash } = location;
  const note = () => location.hash === hash && history.replaceState({ top: byId("view").scrollTop }, "");
  if (delay) scrollTimer = setTimeout(note, delay);
  else note();
}

function renderBare() {
  mapShown = null;
  byId("details").hidden = true;
  show(byId("tabs"));
  if (source.state === "locked") return show(byId("view"), signInForm());
  if (source.model) return show(byId("view"), empty("Nothing to show here", sentence(source.model.notice)));
  show(byId("view"), ["disconnected", "stalled"].includes(source.state) && empty("No answer", "The page keeps trying."));
}

const sentence = (clause) => `${clause[0].toUpperCase()}${clause.slice(1)}.`;

function renderScene(scene) {
  const { model, finds } = scene;
  const isBare = model.comparison && !model.nodes.size;
  const views = VIEWS.filter((view) => (view.isShown ? view.isShown(model) : !isBare));
  const view = views.find((each) => each.id === here.view) ?? views[0];
  here.view = view.id;
  document.body.dataset.kind = model.kind;
  document.body.classList.toggle("searching", finds.isOn);
  byId("search").hidden = !!isBare;
  document.title = [here.name, view.title, "Berth"].filter(Boolean).join(" · ");
  show(byId("tabs"), views.map((each) => tab(scene, each)));
  const hasDigest = view.id === "nodes" && finds.waiting.length > 0;
  byId("details").hidden = !here.kind && !hasDigest;
  byId("details").classList.toggle("digest", !here.kind);
  show(byId("details"), here.kind ? detailsOf(scene) : hasDigest && waitingDigest(scene));
  // A large map takes long to draw, and does not change with the time or a job's details.
  const map = view.id === "nodes" && [finds, location.hash];
  if (map && mapShown?.every?.((part, at) => part === map[at])) return;
  mapShown = map;
  const isFruitless = finds.isOn && view.lists && !finds[view.lists].length && !(view.id === "waiting" && finds.rejected.length);
  show(byId("view"), outcome(model), warnings(model), h("div", isFruitless ? elsewhere(scene, views, view) : view.draw(scene)));
}

function tab({ finds }, { id, title, lists }) {
  const attributes = { href: addressWith({ view: id }), "aria-current": id === here.view && "page" };
  const isTroubled = id === "operations" && finds.operations.some((each) => each.isTrouble);
  return h("a", attributes, title, lists && h("span.count", { class: isTroubled && "trouble" }, number(finds[lists].length)));
}

function elsewhere(scene, views, view) {
  const fruitful = views.filter((each) => scene.finds[each.lists]?.length);
  return empty(`No match in ${view.title}`, fruitful.length ? fruitful.map((each) => {
    const anchor = tab(scene, each);
    anchor.classList.add("stop", "elsewhere");
    return anchor;
  }) : "Nor anywhere else.");
}

function warnings(model) {
  const [shown, more] = some("warnings", model.warnings, 50);
  return h("div", shown.length && h("details.warnings",
    h("summary", counted(model.warnings.length, "warning"), muted(` ${shown[0]}`)),
    h("ul", shown.map((warning) => h("li", warning))), more));
}

function status() {
  const { state, model, heard } = source;
  if (["disconnected", "stalled"].includes(state) && heard) return `${STATE_TITLES[state]} since ${clock(heard, source.now)}`;
  if (STATE_TITLES[state]) return STATE_TITLES[state];
  if (model.notice) return "Not deciding";
  return KIND_TITLES[model.kind] + (model.time ? ` as of ${clock(model.time, Date.now() / 1000)}` : "");
}

function signInForm() {
  return h("form.empty",
    h("h2", source.hasToken ? "That token is not accepted" : "This page needs a token"),
    h("p", "For a scheduler, it is in the file of ", h("code", "--token-file"),
      ". On a workstation, open the link that ", h("code", "berth page"), " prints."),
    h("input", { id: "token", type: "password", "aria-label": "Token", autocomplete: "off", autofocus: "true" }),
    h("button", "Open"));
}

function search(text) {
  byId("search").value = text;
  if (!here.search) noteScrolling();
  // A search is one step for Back, however many letters it has.
  history[here.search || !text ? "replaceState" : "pushState"](null, "", addressWith({ search: text, rows: new Map() }));
  here = readAddress();
  renderSoon();
}

/** A link may end in `#token=...`. A browser sends that to nobody, and it is removed at once. */
function takeToken() {
  const [, token] = /^#token=(.+)$/.exec(location.hash) ?? [];
  if (!token || !source.signIn) return;
  history.replaceState(null, "", "#/");
  source.signIn(new URLSearchParams(`token=${token.replaceAll("+", "%2B")}`).get("token"));
}

function onAddress() {
  takeToken();
  arrival = { before: here };
  here = readAddress();
  byId("search").value = here.search;
  render();
}

const theme = remembered("localStorage", "berth theme");
if (theme) document.documentElement.dataset.theme = theme;
addEventListener("hashchange", onAddress);
addEventListener("keydown", onKey);
byId("view").addEventListener("scroll", () => noteScrolling(200));
addEventListener("click", ({ target }) => {
  if (target.closest("a")) noteScrolling();
  const data = target.closest("[data-action]")?.dataset;
  if (data) ACTIONS[data.action](data);
});
addEventListener("submit", (event) => {
  event.preventDefault();
  source.signIn(byId("token").value);
});
byId("search").addEventListener("input", ({ target }) => search(target.value));
takeToken();
here = readAddress();
byId("search").value = here.search;
source.start();
