// The small parts that every view uses.

function link(kind, name, ...content) {
  const attributes = { href: addressOf(kind, name), "aria-current": isChosen(kind, name) && "true" };
  return h("a", attributes, content.length ? content : name);
}

const swatch = (colour) => h("i.swatch", { style: `background-color:${colour}` });
const muted = (...content) => h("span.muted", content);
const empty = (title, ...text) => h("div.empty", h("h2", title), h("p", text));
const section = (title, ...content) => h("section", h("h2.minor", title), content);

function queueLink({ palette }, path) {
  if (!path) return muted("no queue");
  return link("queue", path, swatch(palette.colourOf(path)), path.replace(/^root\./, ""));
}

function jobName(job) {
  return job.title.slice(job.title.indexOf("/") + 1);
}

function jobLink(job) {
  const anchor = link("job", job.key, muted(`${job.namespace}/`), jobName(job));
  anchor.classList.add("stop", "name");
  return anchor;
}

function podLink({ model }, key) {
  return findPod(model, key) ? link("pod", key) : key;
}

function badge(state, count) {
  return h("span.badge", { "data-state": state }, count ? `${number(count)} ${state}` : state);
}

function badges(job) {
  const states = [...statesOf(job)];
  const isSingle = sum(states, ([, count]) => count) === 1;
  return states.map(([state, count]) => badge(state, !isSingle && count));
}

function reasonList(reasons, model) {
  const hasOneNode = model.kind === "workstation";
  return h("ul.reasons", reasons.map(({ code, message, nodes }) => h(
    "li",
    h("code", code), " ", message,
    nodes && !hasOneNode && muted(` (${counted(nodes, "node").replace(" ", "\u00a0")})`),
  )));
}

/** The first of many items, and a button for more. */
function some(id, items, step) {
  const count = here.rows.get(id) ?? step;
  const attributes = { "data-action": "more", "data-list": id, "data-rows": count + step };
  const more = items.length > count
    && h("button.more", attributes, `Show more (${number(items.length - count)} left)`);
  return [items.slice(0, count), more];
}

function table(id, titles, items, cellsOf, step = 100) {
  const [shown, more] = some(id, items, step);
  const row = (item) => h("tr", cellsOf(item).map((cell, at) => h("td", { "data-title": titles[at] }, cell)));
  const head = h("thead", h("tr", titles.map((title) => h("th", { scope: "col" }, title))));
  const attributes = { "data-table": id, style: `--columns:${titles.length}`, tabindex: titles.length > 6 && 0 };
  return h("div.table", attributes, h("table", head, h("tbody", shown.map(row))), more);
}

function facts(pairs) {
  return h("dl", pairs.filter(([, fact]) => fact).map(([title, fact]) => [h("dt", title), h("dd", fact)]));
}

function age({ now }, time) {
  return time && now ? duration(now - time) : "";
}
