// The lists of jobs: those that wait, with why, and all of them.

function waitingView(scene) {
  const { model, finds } = scene;
  if (!model.waiting.length) return empty("Nothing waits", "Every job has its room.");
  const titles = ["Job", "Queue", "Waiting", "Reason", "Blockers", "Start"];
  return table("waiting", titles, finds.waiting, (job) => waitingCells(scene, job), 20);
}

function waitingCells(scene, job) {
  const { application, pods, since, start } = job.waiting;
  const jobDetails = scene.source.jobDetails(job);
  const advice = jobDetails?.advice;
  const pending = muted(jobDetails === undefined ? "…" : "–");
  const blockers = [...new Set(advice?.shortfalls.flatMap((each) => each.blockers))];
  return [
    [jobLink(job), h("p.muted", application && application !== jobName(job) && `in ${application}`)],
    queueLink(scene, job.queue),
    [counted(pods, podNoun(scene.model)), h("p.muted", age(scene, since))],
    whyOf(scene, job, advice),
    blockers.length ? podList(scene, blockers, 3) : pending,
    advice?.start || start || pending.cloneNode(true),
  ];
}

const podNoun = (model) => (model.kind === "workstation" ? "task" : "pod");

function whyOf({ model }, job, advice) {
  const reasons = advice?.reasons.length ? advice.reasons : job.waiting.reasons;
  return reasons.length ? reasonList(reasons, model) : muted("Its turn has not come yet.");
}

function podList(scene, keys, most) {
  return h("ul.plain",
    keys.slice(0, most).map((key) => h("li", podLink(scene, key))),
    keys.length > most && h("li.muted", `and ${number(keys.length - most)} more`));
}

function heldBy(pods) {
  const total = Object.create(null);
  for (const pod of pods.filter((each) => HAS_ROOM.has(each.state))) {
    for (const [name, value] of Object.entries(pod.amounts)) total[name] = (total[name] ?? 0) + value;
  }
  return total;
}

function jobsView(scene) {
  if (!scene.model.jobs.size) return empty("No jobs", "Nothing runs, and nothing waits.");
  return table("jobs", ["Job", "Kind", "Queue", "State", "Holds", "Nodes"], byUrgency(scene.finds.jobs), (job) => {
    const nodes = [...new Set(job.pods.map((pod) => pod.node).filter(Boolean))];
    return [
      jobLink(job),
      muted(job.title.split("/")[0]),
      queueLink(scene, job.queue),
      badges(job),
      amounts(heldBy(job.pods)),
      nodes.length > 1 ? counted(nodes.length, "node") : nodes.map((name) => link("node", name)),
    ];
  });
}

/** What waits, what is being placed, what runs, and what has ended. */
function byUrgency(jobs) {
  const ranks = [[], [], [], []];
  for (const job of jobs) {
    const has = (test) => job.pods.some((pod) => test(pod.state));
    const settled = has((state) => HAS_ROOM.has(state)) ? 2 : 3;
    ranks[job.waiting ? 0 : has((state) => state === "placed") ? 1 : settled].push(job);
  }
  return ranks.flat();
}

/** Beside the map, while nothing is chosen. */
function waitingDigest(scene) {
  const { waiting } = scene.finds;
  const entry = (job) => h("li",
    h("div.title", jobLink(job), muted(age(scene, job.waiting.since))),
    h("p", queueLink(scene, job.queue), muted(` · ${counted(job.waiting.pods, podNoun(scene.model))}`)),
    whyOf(scene, job));
  return section(["Waiting", muted(counted(waiting.length, "job"))],
    h("ul.digest", waiting.slice(0, 8).map(entry)),
    h("a", { href: addressWith({ view: "waiting" }) }, "All, with blockers and start estimates"));
}
