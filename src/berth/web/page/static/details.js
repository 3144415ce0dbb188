// The panel for whatever is chosen: a node, a queue, a job or a pod.

function detailsOf(scene) {
  const { model } = scene;
  const [found, draw] = {
    node: () => [model.nodes.get(here.name), nodeDetails],
    queue: () => [model.queues.get(here.name), queueDetails],
    job: () => [model.jobs.get(here.name), jobDetails],
    pod: () => [findPod(model, here.name), podDetails],
  }[here.kind]();
  return [
    h("a.close", { href: addressOf(), title: "Close (Esc)", "aria-label": "Close" }, "×"),
    found ? draw(scene, found) : [heading(here.kind, here.name), h("p.muted", `There is no such ${here.kind}. It may have gone.`)],
  ];
}

function heading(kind, name, ...marks) {
  return h("hgroup", h("p.muted", kind), h("h2", name), marks);
}

const FAILURES = new Set(["failed", "lost", "timed-out", "out-of-memory"]);

/** The page shows no output, so it gives the command that does: for a pod that failed, if one has. */
function logFact({ model }, pods) {
  const failed = pods.find((pod) => FAILURES.has(pod.state));
  const pod = failed ?? (model.kind === "workstation" && pods[0]);
  if (!pod || !/^[\w.-]+$/.test(pod.name + pod.namespace) || pod.job.title.startsWith("Process/")) return [];
  const command = model.kind === "workstation" ? "berth logs" : `kubectl logs -n ${pod.namespace}`;
  return ["Log", h("code", `${command} ${pod.name}`)];
}

function podsSection(scene, id, pods, describe, unlisted) {
  const [shown, more] = some(id, pods, 30);
  const row = (pod) => h("li",
    h("div.title",
      link("pod", podKey(pod), swatch(scene.palette.colourOf(pod.queue)), pod.name),
      pod.state !== "running" && badge(pod.state)),
    h("p.muted", describe(pod)));
  const title = scene.model.kind === "workstation" ? "Tasks" : "Pods";
  return pods.length && section([title, muted(number(pods.length), unlisted && ` listed, of ${number(pods.length + unlisted)}`)], h("ul.digest.tight", shown.map(row)), more);
}

function nodeDetails(scene, node) {
  const cards = node.room;
  const lost = [...cards.why].map(([cause, count]) => h("p", `${counted(count, "card")}: ${cause}`));
  const { free } = stockOf(node, "cpu");
  if (node.stranded && free) lost.push(h("p", `${amount("cpu", free)} CPUs: ${node.stranded}`));
  const grantsOf = (pod) => [
    amounts(pod.amounts),
    ...(node.cores?.pinned ?? []).filter((each) => each.pod === pod).map((each) => `CPUs ${each.cpus}`),
  ];
  return [
    heading(node.isPool ? "Pool of devices" : "Node", node.name, node.notes.map((note) => h("p.trouble", note))),
    h("div.tile", nodeBody(node, (pod) => scene.palette.colourOf(pod?.queue))),
    facts([
      ["Cards", node.banks.length && !node.isPool && hardwareOf(node)],
      ["Offers", amounts(node.offered)],
      ["Stranded", lost.length && lost],
      ["Reserved", node.cores?.reserved && `CPUs ${node.cores.reserved}`],
      ["Zone", node.zone],
      ["Domain", node.domain !== node.zone && node.domain],
      ["Taints", node.taints.length && node.taints.map((taint) => h("p", taint))],
    ]),
    operationsOn(scene, (each) => each.node === node.name),
    changesOn(scene, node),
    podsSection(scene, `pods on ${node.name}`, node.pods, (pod) => [pod.namespace, ...grantsOf(pod)].join(" · ")),
  ];
}

function queueDetails(scene, queue) {
  const parent = queue.path.split(".").slice(0, -1).join(".");
  const jobs = byUrgency([...scene.model.jobs.values()].filter((job) => isWithin(job.queue, queue.path)));
  const [shown, more] = some(`jobs in ${queue.path}`, jobs, 30);
  return [
    heading("Queue", queue.path, queue.draining && badge("draining")),
    facts([["Parent", parent && link("queue", parent)], ["Runs", applicationsOf(queue)]]),
    inOrder(resourcesOf(queue)).map((resource) => section(titleOf(resource), meter(scene, queue, resource))),
    jobs.length && section(["Jobs", muted(number(jobs.length))],
      h("ul.digest.tight", shown.map((job) => h("li.title", jobLink(job), h("span", badges(job))))), more),
  ];
}

function jobDetails(scene, job) {
  const jobDetails = scene.source.jobDetails(job);
  const keys = new Set(job.pods.map(podKey));
  const describe = (pod) => [
    pod.node && scene.model.kind !== "workstation" && [link("node", pod.node), " · "],
    amounts(pod.amounts),
    (jobDetails?.grants.get(pod.name) ?? []).slice(0, 10).map((grant) => h("p", grant)),
  ];
  return [
    heading(`${job.title.split("/")[0]} in ${job.namespace}`, jobName(job), badges(job)),
    facts([["Queue", queueLink(scene, job.queue)], ["Holds", amounts(heldBy(job.pods))], logFact(scene, job.pods), ...(jobDetails?.facts ?? [])]),
    job.waiting && whySections(scene, job, jobDetails?.advice),
    jobDetails && storySection(scene, job, jobDetails.events),
    operationsOn(scene, (each) => keys.has(each.pod)),
    podsSection(scene, `pods of ${job.key}`, job.pods, describe, sum(job.tallies ?? [], ([, count]) => count)),
  ];
}

function podDetails(scene, pod) {
  const { job } = pod;
  const jobDetails = scene.source.jobDetails(job);
  const grants = jobDetails?.grants.get(pod.name) ?? [];
  return [
    heading(`${podNoun(scene.model)} in ${pod.namespace}`, pod.name, badge(pod.state)),
    facts([
      ["Job", jobLink(job)],
      ["Queue", queueLink(scene, pod.queue)],
      ["Node", pod.node && link("node", pod.node)],
      [HAS_ROOM.has(pod.state) ? "Holds" : "Asks", [amounts(pod.amounts), grants.map((grant) => h("p", grant))]],
      logFact(scene, [pod]),
      ...(jobDetails?.facts ?? []),
    ]),
    pod.reasons && whySections(scene, job, jobDetails?.advice, pod),
    operationsOn(scene, (each) => each.pod === podKey(pod)),
    jobDetails && storySection(scene, job, jobDetails.events.filter((event) => [pod.name, ""].includes(event.pod))),
  ];
}
