// The frame around the views, and the one loop: something changes, and all is drawn again.

const VIEWS = [
  { id: "replay", title: "Replay", draw: replayView, isShown: (model) => model.comparison },
  { id: "nodes", title: "Nodes", draw: nodesView, lists: "nodes" },
  { id: "queues", title: "Queues", draw: queuesView, lists: "queues" },
  { id: "waiting", title: "Waiting", draw: waitingView, lists: "waiting" },
  { id: "jobs", title: "Jobs", draw: jobsView, lists: "jobs" },
  { id: "operations", title: "Operations", draw: operationsView, lists: "operations" },
  { id: "network", title: "Network", draw: networkView, lists: "domains", isShown: (model) => model.trees.length },
  { id: "usage", title: "Usage", draw: usageView, isShown: (model) => model.usage },
];
const KIND_TITLES = { plan: "Plan", replay: "Replay", cluster: "Live", workstation: "Live" };
const STATE_TITLES = { connecting: "Connecting", locked: "Locked", disconnected: "Disconnected" };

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
    rowsShown.set(list, Number(rows));
    render();
  },
};

const source = new (byId("picture") ? FileSource : LiveSource)(renderSoon);
let lastScene;
let mapShown;
let isRenderDue = false;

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
  return {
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
}

function renderBare() {
  mapShown = null;
  byId("details").hidden = true;
  show(byId("tabs"));
  if (source.state === "locked") return show(byId("view"), signInForm());
  if (source.model) return show(byId("view"), empty("Nothing to show here", sentence(source.model.notice)));
  show(byId("view"), source.state === "disconnected" && empty("No answer", "The page keeps trying."));
}

const sentence = (clause) => `${clause[0].toUpperCase()}${clause.slice(1)}.`;

function renderScene(scene) {
  const { model, finds } = scene;
  const isBare = model.comparison && !model.nodes.size;
  const views = VIEWS.filter((view) => (view.isShown ? view.isShown(model) : !isBare));
  const view = views.find((each) => each.id === here.view) ?? views[0];
  here.view = view.id;
  document.body.dataset.kind = model.kind;
  byId("search").hidden = !!isBare;
  document.title = [here.name, view.title, "Berth"].filter(Boolean).join(" · ");
  show(byId("tabs"), views.map((each) => tab(scene, each)));
  const hasDigest = view.id === "nodes" && finds.waiting.length > 0;
  byId("details").hidden = !here.kind && !hasDigest;
  byId("details").classList.toggle("digest", !here.kind);
  show(byId("details"), here.kind ? detailsOf(scene) : hasDigest && waitingDigest(scene));
  // A large map takes long to draw, and does not change with the time or a job's details.
  const map = view.id === "nodes" && [finds, location.hash, rowsShown.get("nodes")];
  if (map && mapShown?.every?.((part, at) => part === map[at])) return;
  mapShown = map;
  const isFruitless = finds.isOn && view.lists && !finds[view.lists].length;
  show(byId("view"), warnings(model), h("div", isFruitless ? elsewhere(scene, views, view) : view.draw(scene)));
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
  if (state === "disconnected" && heard) return `Disconnected since ${clock(heard, source.now)}`;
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
  history.replaceState(null, "", addressWith({ search: text }));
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
  const before = here;
  here = readAddress();
  byId("search").value = here.search;
  render();
  if (here.view !== before.view) byId("view").scrollTop = 0;
  if (here.name !== before.name) byId("details").scrollTop = 0;
}

const theme = remembered("localStorage", "berth theme");
if (theme) document.documentElement.dataset.theme = theme;
addEventListener("hashchange", onAddress);
addEventListener("keydown", onKey);
addEventListener("click", ({ target }) => {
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
