// Why a job waits, and what would help. Pods that get the same answer are told of once.

const MOST_ANSWERS = 3;
const MOST_ANSWERS_IN_PANEL = 20;

const fixesOf = (answer) => answer.shortfalls?.filter((each) => each.fix) ?? [];

/** Those that the start estimate waits for, if it can be had by waiting. */
function blockersOf({ shortfalls = [] }) {
  const waited = shortfalls.find((each) => each.kind === "wait");
  return waited?.blockers ?? shortfalls.flatMap((each) => each.blockers);
}

/** The `advised` ones; for the other pods, the reasons that came with the picture. */
function answersOf(job, advised = []) {
  const covered = new Set(advised.flatMap((each) => each.pods));
  const others = job.pods.filter((pod) => pod.reasons && !covered.has(pod.name));
  const grouped = [...Map.groupBy(others, (pod) => pod.reasons)];
  const all = [...advised, ...grouped.map(([reasons, pods]) => ({ reasons, pods: pods.map((pod) => pod.name) }))];
  return all.length ? all : [{ reasons: job.waiting.reasons, pods: [] }];
}

function whoOf({ pods }) {
  return h("p.who", pods[0], pods.length > 1 && muted(` and ${number(pods.length - 1)} more`));
}

function reasonsOf({ model }, { reasons }) {
  return reasons.length ? reasonList(reasons, model) : h("p.muted", "Its turn has not come yet.");
}

function whyOf(scene, job, advised) {
  const answers = answersOf(job, advised);
  return [
    answers.slice(0, MOST_ANSWERS).map((each) => [answers.length > 1 && whoOf(each), reasonsOf(scene, each)]),
    answers.length > MOST_ANSWERS && h("p.muted", `and ${counted(answers.length - MOST_ANSWERS, "other answer")}`),
  ];
}

/** For all of the job's pods, or for one. */
function whySections(scene, job, advised, pod) {
  const all = answersOf(job, advised);
  const answers = pod && all.length > 1 ? all.filter((each) => each.pods.includes(pod.name)) : all;
  const [shown, more] = some(`answers of ${job.key}`, answers, MOST_ANSWERS_IN_PANEL);
  const isRejected = pod ? pod.state === "rejected" : !job.waiting.pods;
  const draw = (answer) => {
    const start = answer.start || (all.length === 1 && job.waiting.start);
    return [
      section(isRejected ? "Why it is rejected" : "Why it waits",
        answers.length > 1 && whoOf(answer),
        reasonsOf(scene, answer),
        answer.fits && h("p", `On its own, a pod fits on ${counted(answer.fits, "node")}.`),
        answer.notes?.length && reasonList(answer.notes, scene.model),
        start && h("p.start", h("b", "Start: "), start)),
      fixSection(scene, job, answer),
    ];
  };
  return [shown.map(draw), more];
}

function fixSection(scene, job, answer) {
  const { shortfalls = [], nearest, isUntried, pods } = answer;
  const [first] = fixesOf(answer);
  const entry = (each) => h("li",
    each.fix && h("p", h("b", each === first ? "Fix: " : "Or: "), each.fix),
    (!each.fix || each === first) && h(each.fix ? "p.muted" : "p", each.message),
    each.hint && h("p", h("b", "Hint: "), each.hint),
    each.blockers.length && [null, "wait", "move"].includes(each.kind) && podList(scene, each.blockers, 12));
  const where = nearest && scene.model.kind !== "workstation" && h("span", "nearest: ", link("node", nearest));
  return (shortfalls.length || isUntried) && section([first ? "What helps" : "In its way", where],
    h("ul.digest", shortfalls.map(entry)),
    isUntried && h("p.muted", "To have fixes tried: ", h("code", `berth explain --pod ${job.namespace}/${pods[0]}`)));
}
