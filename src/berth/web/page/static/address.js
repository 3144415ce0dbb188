// What is shown is all in the address, such as `#/nodes?job=ml/Job/train&q=h100&rows=jobs:200`.

const SUBJECTS = ["node", "queue", "job", "pod"];

function readAddress() {
  const [, view, query] = /^#?\/?([^?]*)\??(.*)$/s.exec(location.hash);
  const given = new URLSearchParams(query);
  const kind = SUBJECTS.find((each) => given.has(each));
  const counts = given.getAll("rows").map((each) => /^(.*):(\d{1,7})$/s.exec(each)).filter(Boolean);
  const rows = new Map(counts.map(([, list, count]) => [list, Number(count)]));
  return { view, kind, name: given.get(kind), search: given.get("q") ?? "", rows };
}

let here = readAddress();

function addressWith(changes) {
  const { view, kind, name, search, rows } = { ...here, ...changes };
  return addressOf(kind, name, view, search, view === here.view ? rows : new Map());
}

const escaped = (text) => encodeURIComponent(text.toWellFormed()).replaceAll("%2F", "/");

function addressOf(kind, name, view = here.view, search = here.search, rows = here.rows) {
  let query = kind ? `&${kind}=${escaped(name)}` : "";
  if (search) query += `&q=${escaped(search)}`;
  for (const [list, count] of rows) query += `&rows=${escaped(list)}:${count}`;
  return `#/${view}${query.replace("&", "?")}`;
}

const isChosen = (kind, name) => here.kind === kind && here.name === name;
