// The picture's rows (picture/values.py) as objects that refer to each other. The many rows are
// unpacked by index, as `[a, b] = row` is slow in code that has not run before.

const HAS_ROOM = new Set(["running", "stopping", "placed", "kept"]);

function readPicture(picture) {
  resources = new Map(Object.entries(picture.resources));
  const model = {
    ...picture,
    jobs: new Map(),
    queues: new Map(picture.queues.map((queue) => [queue.path, queue])),
    reasons: picture.reasons.map(readReasons),
  };
  const homes = picture.jobs.map((row) => ({ job: jobOf(model, row[0], row[1], row[2]), queue: row[2] }));
  model.pods = picture.pods.map((row) => readPod(model, homes[row[1]], row));
  const nodes = picture.nodes.map((node) => readNode(model, node));
  nodes.sort((a, b) => naturally(a.name, b.name));
  model.nodes = new Map(nodes.map((node) => [node.name, node]));
  for (const pod of model.pods) {
    const node = pod.node && model.nodes.get(pod.node);
    if (!node) continue;
    node.pods.push(pod);
    node.used.cpu += pod.amounts.cpu ?? 0;
    node.used.memory += pod.amounts.memory ?? 0;
  }
  for (const [place, state, count] of picture.tallies) (homes[place].job.tallies ??= []).push([state, count]);
  const refused = picture.waiting.map((row) => readWaiting(model, row));
  refused.sort(({ waiting: a }, { waiting: b }) => b.priority - a.priority || a.since - b.since);
  model.waiting = refused.filter((job) => job.waiting.pods);
  model.rejected = refused.filter((job) => !job.waiting.pods);
  model.evictions = picture.evictions.map(([pod, node, by, why]) => ({ pod, node, by, why }));
  model.seeksMoves = !!picture.moves;
  model.moves = (picture.moves ?? []).map(([pod, node, to, purpose, isDone]) => ({ pod, node, to, purpose, isDone }));
  return model;
}

function readReasons(rows) {
  return rows.map(([code, message, nodes]) => ({ code, message, nodes }));
}

function jobOf(model, namespace, title, queue) {
  const key = `${namespace}/${title}`;
  let job = model.jobs.get(key);
  if (!job) model.jobs.set(key, (job = { key, namespace, title, queue, pods: [], waiting: null }));
  return job;
}

function readPod(model, { job, queue }, { 0: name, 2: state, 3: node, 4: place, 5: reasons }) {
  const pod = { namespace: job.namespace, name, job, queue, state, node, amounts: model.amounts[place] };
  if (reasons >= 0) pod.reasons = model.reasons[reasons];
  job.pods.push(pod);
  return pod;
}

function readWaiting(model, row) {
  const [namespace, title, application, queue, pods, priority, since, reasons, start] = row;
  const job = jobOf(model, namespace, title, queue);
  job.waiting = { application, pods, priority, since, start, reasons: model.reasons[reasons] };
  return job;
}

function readNode(model, record) {
  const { name, zone, domain, taints = [], notes = [], stranded, isPool, amounts: place, banks, cores } = record;
  const readCard = ({ 0: name, 1: parts, 2: size, 3: stranded }) => ({
    name,
    size,
    stranded,
    parts: parts.map((part) => ({ pod: model.pods[part[0]], taken: part[1] })),
    free: Math.max(size - sum(parts, (part) => part[1]), 0),
  });
  const node = {
    name,
    zone,
    domain,
    taints,
    notes,
    stranded,
    isPool,
    offered: model.amounts[place],
    used: { cpu: 0, memory: 0 },
    pods: [],
    banks: banks.map(([kind, name, isAccelerator, cards]) => (
      { kind, name: name || kind, isAccelerator, cards: cards.map(readCard) }
    )),
    cores: cores && {
      layout: model.layouts[cores[0]],
      reserved: cores[1],
      pinned: cores[2].map(([holder, cpus]) => ({ pod: model.pods[holder], cpus })),
    },
  };
  node.cards = cardsOf(node, true);
  node.room = capacity(node.cards);
  return node;
}

const podKey = (pod) => `${pod.namespace}/${pod.name}`;

/** Of namesakes the first, since pods that have ended come last. */
function findPod(model, key) {
  model.podsByKey ??= new Map(model.pods.toReversed().map((pod) => [podKey(pod), pod]));
  return model.podsByKey.get(key);
}

/** The tally of `{total, free, stranded}`, where `free` is what can still be had. */
function capacity(parts) {
  const tally = { total: 0, free: 0, stranded: 0, why: new Map() };
  for (const { size, free, stranded } of parts) {
    tally.total += size;
    tally[stranded ? "stranded" : "free"] += free;
    if (stranded && free) tally.why.set(stranded, (tally.why.get(stranded) ?? 0) + free);
  }
  return tally;
}

function cardsOf(node, isAccelerator) {
  return [].concat(...node.banks.filter((b) => b.isAccelerator === isAccelerator).map((b) => b.cards));
}

function stockOf(node, resource) {
  const size = node.offered[resource] ?? 0;
  return { size, free: Math.max(size - node.used[resource], 0), stranded: node.stranded };
}

/** A workstation's waiting tasks, and most of an array's that have ended, are only counted. */
function statesOf(job) {
  const counts = new Map(job.waiting?.pods ? [["waiting", job.waiting.pods]] : []);
  for (const { state } of job.pods) {
    if (state !== "waiting") add(counts, state, 1);
    if (state === "undecided") add(counts, "waiting", -1);
  }
  for (const [state, count] of job.tallies ?? []) add(counts, state, count);
  if (!counts.get("waiting")) counts.delete("waiting");
  return counts;
}

function add(totals, key, more) {
  totals.set(key, (totals.get(key) ?? 0) + more);
}

const isWithin = (path, ancestor) => path === ancestor || !!path?.startsWith(`${ancestor}.`);

/** Tests for what a search finds. Each word must occur in the thing, or in one of its pods. */
function searchFor(text) {
  const words = text.toLowerCase().split(/\s+/).filter(Boolean);
  const has = (describe) => (thing) => {
    if (!words.length) return true;
    thing.text ??= describe(thing).join(" ").toLowerCase();
    return words.every((word) => thing.text.includes(word));
  };
  const pod = has((p) => [podKey(p), p.job.title, p.queue, p.state, p.node, p.reasons?.map((r) => r.code)]);
  const job = has(({ key, queue, waiting }) => [
    key, queue, waiting?.pods ? "waiting" : "", waiting?.application, waiting?.reasons.map((r) => r.code),
  ]);
  const node = has((n) => [
    n.name, n.zone, n.domain && `/${n.domain}/`, n.notes, n.taints,
    n.banks.map((bank) => [bank.kind, bank.name, bank.cards.map((card) => card.name)]),
    n.room.stranded || capacity([stockOf(n, "cpu")]).stranded ? "stranded" : "",
  ]);
  return {
    isOn: words.length > 0,
    pod,
    node: (n) => node(n) || n.pods.some(pod),
    job: (j) => job(j) || j.pods.some(pod),
    domain: has((each) => [`/${each.path}/`, each.level]),
    change: has((each) => [each.pod, each.node, each.to, each.by, each.purpose]),
    queue: has((queue) => [queue.path]),
    operation: has((each) => [each.group, each.subject, each.state, each.node, each.pod]),
  };
}

/** Of what the view lists, the thing that has just this name. */
function addressOfNamed(model, text, view) {
  const wanted = text.trim().toLowerCase();
  const first = (things, namesOf) => things.find((each) => namesOf(each).some((it) => it.toLowerCase() === wanted));
  const finders = {
    node: () => first([...model.nodes.values()], (node) => [node.name])?.name,
    queue: () => first([...model.queues.values()], ({ path }) => [path, path.split(".").at(-1)])?.path,
    job: () => first([...model.jobs.values()], (job) => [jobName(job), `${job.namespace}/${jobName(job)}`])?.key,
  };
  const kind = { nodes: "node", queues: "queue", waiting: "job", jobs: "job" }[view];
  const name = finders[kind]?.();
  return name && addressOf(kind, name);
}
