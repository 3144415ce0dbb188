// The lists of jobs: those that wait, with why, and all of them.

function waitingView(scene) {
  const { model, finds } = scene;
  const titles = ["Job", "Queue", "Waiting", "Reason", "Blockers", "Fix", "Start"];
  const rejectedCells = (job) => [jobLink(job), badges(job), whyOf(scene, job)];
  return [
    model.waiting.length
      ? table("waiting", titles, finds.waiting, (job) => waitingCells(scene, job), 20)
      : empty("Nothing waits", !model.rejected.length && "Every job has its room."),
    finds.rejected.length && section(["Rejected", muted("They will never run as they are written")],
      table("rejected", ["Job", "Pods", "Reason"], finds.rejected, rejectedCells, 20)),
  ];
}

function waitingCells(scene, job) {
  const { application, pods, since, start } = job.waiting;
  const jobDetails = scene.source.jobDetails(job);
  const answers = jobDetails?.advice ?? [];
  const pending = () => muted(jobDetails === undefined ? "…" : "–");
  const distinct = (of) => [...new Set(answers.flatMap(of).filter(Boolean))];
  const [blockers, fixes] = [distinct(blockersOf), distinct((each) => fixesOf(each)[0]?.fix)];
  const isUntried = answers.some((each) => each.isUntried);
  const starts = distinct((each) => each.start);
  return [
    [jobLink(job), h("p.muted", application && application !== jobName(job) && `in ${application}`)],
    queueLink(scene, job.queue),
    [counted(pods, podNoun(scene.model)), h("p.muted", age(scene, since))],
    whyOf(scene, job, answers),
    blockers.length ? podList(scene, blockers, 3) : pending(),
    fixes.length ? fixes.slice(0, MOST_ANSWERS).map((fix) => h("p", fix)) : isUntried ? muted("not tried") : pending(),
    starts.length ? starts.slice(0, MOST_ANSWERS).map((each) => h("p", each)) : start || pending(),
  ];
}

const podNoun = (model) => (model.kind === "workstation" ? "task" : "pod");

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
    ranks[job.waiting?.pods ? 0 : has((state) => state === "placed") ? 1 : settled].push(job);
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
