// A job's story: what has happened to it.

const EVENT_TITLES = {
  arrived: "Arrived",
  waits: "Had to wait",
  gang: "The gang is",
  evicts: "Preempted",
  nominated: "Room kept",
  placed: "Placed",
  withdrawn: "Placement taken back",
  "bind failed": "Could not be bound",
  bound: "Bound",
  running: "Running",
  evicted: "Evicted",
  moved: "Moved",
  spared: "Eviction refused",
  rejected: "Rejected",
  skipped: "Further events are not kept",
};
const MOST_NAMED = 4;

/** What befell several pods at about one time is told once. */
function episodes(events) {
  const all = [];
  const latest = new Map();
  const episodeOfPod = new Map();
  for (const event of events) {
    const key = `${event.kind} ${event.text}`;
    let at = latest.get(key);
    const isSame = at >= (episodeOfPod.get(event.pod) ?? 0) && event.time - all[at][0].time < 5;
    if (!isSame) latest.set(key, (at = all.push([]) - 1));
    all[at].push(event);
    episodeOfPod.set(event.pod, at);
  }
  return all;
}

function named(names, draw) {
  const shown = names.slice(0, MOST_NAMED).map((name, at) => [at ? ", " : "", draw(name)]);
  return [shown, names.length > MOST_NAMED && ` and ${number(names.length - MOST_NAMED)} more`];
}

function storySection(scene, job, events) {
  const isMany = new Set(events.map((event) => event.pod).filter(Boolean)).size > 1;
  const episode = (group) => {
    const [{ time, kind, text }] = group;
    const distinct = (field) => [...new Set(group.map((event) => event[field]).filter(Boolean))];
    const [pods, nodes, others] = ["pod", "node", "other"].map(distinct);
    const title = EVENT_TITLES[kind] ?? kind[0].toUpperCase() + kind.slice(1);
    const who = pods.length > 1 ? counted(pods.length, podNoun(scene.model)) : pods[0];
    return h("li", { "data-kind": kind },
      h("div.title",
        h("span",
          h("b", title, kind === "gang" && ` ${text.toLowerCase()}`),
          others.length && [kind !== "evicts" ? " for " : " ", named(others, (key) => podLink(scene, key))],
          nodes.length && scene.model.kind !== "workstation" && [" on ", named(nodes, (name) => link("node", name))],
          isMany && who && !others.length && muted(` · ${who}`)),
        time && h("time.muted", clock(time, scene.now))),
      kind !== "gang" && text && h("p.muted", text));
  };
  const [shown, more] = some(`story of ${job.key}`, episodes(events).reverse(), 50);
  return section("Story", more, h("ol.story", shown.reverse().map(episode)));
}
