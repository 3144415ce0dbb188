// The queue tree, with each queue's guarantee, usage and demand.

/** Each dialect's words for a queue's bounds. */
const BOUND_WORDS = {
  yunikorn: { guaranteed: "guaranteed", max: "max" },
  kueue: { guaranteed: "nominal", max: "max" },
  volcano: { owed: "deserved", max: "capability" },
  kai: { guaranteed: "quota", owed: "fair share", max: "limit" },
  elasticquota: { guaranteed: "min", max: "max" },
  koordinator: { guaranteed: "min", owed: "runtime", max: "max" },
};
const BOUND_NOUNS = { guaranteed: "guarantee", nominal: "nominal quota", deserved: "deserved share" };

function resourcesOf(queue) {
  return [queue.guaranteed, queue.max, queue.used, queue.demand].flatMap(Object.keys);
}

function queuesView(scene) {
  const { model, finds } = scene;
  const queues = [...model.queues.values()];
  const columns = inOrder(queues.flatMap(resourcesOf));
  const row = (queue) => [
    h("div.branch", { style: `--depth:${finds.isOn ? 0 : queue.path.split(".").length - 1}` },
      branchLink(scene, queue.path), queue.draining && badge("draining"),
      queue.inactive && badge("inactive"), muted(queue.inactive ?? applicationsOf(queue))),
    ...columns.map((resource) => meter(scene, queue, resource)),
  ];
  return [
    h("div.legend",
      h("span", swatch("var(--c-other)"), "used"), h("span", h("i.swatch.demand"), "demand: what waits"),
      h("span", h("i.mark.guarantee"), "guarantee"), h("span", h("i.mark.most"), "maximum")),
    table("queues", ["Queue", ...columns.map(titleOf)], finds.queues, row, 200),
  ];
}

function branchLink({ palette, finds }, path) {
  const name = finds.isOn ? path : path.split(".").at(-1).replaceAll("_dot_", ".");
  const anchor = link("queue", path, swatch(palette.colourOf(path)), name);
  anchor.classList.add("stop", "name");
  return anchor;
}

function applicationsOf({ applications, maxApplications, dialect, pending }) {
  if (dialect === "kueue") {
    return [applications && counted(applications, "workload"), pending && `${number(pending)} pending`]
      .filter(Boolean).join(", ");
  }
  if (maxApplications) return `${number(applications)} of ${counted(maxApplications, "application")}`;
  return applications ? counted(applications, "application") : "";
}

/** A node does not list a class of devices, but a driver's own class has the driver's name. */
function offeredBy(node, resource) {
  const banks = node.banks.filter((bank) => resource.startsWith(`${bank.kind}.deviceclass.`));
  return node.offered[resource] ?? sum(banks, (bank) => bank.cards.length);
}

/** All meters of a resource have one scale: all that the nodes offer, unless a queue goes past it. */
function scaleOf(model, resource) {
  model.scales ??= new Map();
  if (!model.scales.has(resource)) {
    const reach = ({ used, demand, guaranteed, max }) => Math.max(
      (used[resource] ?? 0) + (demand[resource] ?? 0), guaranteed[resource] ?? 0, max[resource] ?? 0);
    const offered = sum([...model.nodes.values()], (node) => offeredBy(node, resource)) || 1;
    model.scales.set(resource, [...model.queues.values()].reduce((most, q) => Math.max(most, reach(q)), offered));
  }
  return model.scales.get(resource);
}

function meter({ model, palette }, queue, resource) {
  const words = BOUND_WORDS[queue.dialect];
  const [used = 0, demand = 0, guaranteed, most] =
    [queue.used, queue.demand, words.owed ? queue.owed : queue.guaranteed, queue.max].map((each) => each[resource]);
  if (!used && !demand && guaranteed === undefined && most === undefined) return muted("–");
  const place = (value) => `${(100 * value) / scaleOf(model, resource)}%`;
  const owedWord = words.owed ?? words.guaranteed;
  const written = (value) => amount(resource, value);
  const cards = queue.cards[resource];
  const inUse = cards === undefined ? [h("b", written(used)), " used"]
    : [h("b", FINE_NUMBER.format(cards)), ` ${cards === 1 ? "card" : "cards"} used, as ${counted(used, "share")}`];
  const bound = (value) => (cards === undefined ? written(value) : counted(value, "share"));
  const bounds = Object.entries(words).map(([field, word]) =>
    queue[field][resource] !== undefined && `${bound(queue[field][resource])} ${word}`);
  return h("div.meter", { style: `--colour:${palette.colourOf(queue.path)}` },
    h("div.bar",
      h("i.used", { style: `width:${place(used)}` }),
      h("i.demand", { style: `width:${place(demand)}` }),
      guaranteed !== undefined && h("i.mark.guarantee", { style: `left:${place(guaranteed)}` }),
      most !== undefined && h("i.mark.most", { style: `left:${place(most)}` })),
    h("p", inUse, demand && h("span.wanted", ` + ${written(demand)} waiting`)),
    h("p.muted", bounds.filter(Boolean).join(", ")),
    guaranteed !== undefined && used !== guaranteed && h("p.muted",
      `${bound(Math.abs(used - guaranteed))} ${used > guaranteed ? "over" : "under"} its ${BOUND_NOUNS[owedWord] ?? owedWord}`),
    ...queue.flavors.filter((each) => each[1] === resource).map(([flavor, , nominal, taken]) =>
      h("p.muted", `${flavor}: ${written(taken)} of ${written(nominal)}`)));
}
