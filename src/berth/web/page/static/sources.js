// Where pictures and job details come from: the document itself, or the server that sent it.

const POLL_MS = 2000;
const PATIENCE_MS = 30000;
const STALL_MS = 4000;
const DETAILS_MS = 10000;

function readJobDetails(row) {
  if (!row) return null;
  const [known, events, grants, advice] = row;
  return {
    facts: Object.entries(known),
    events: events.map(([time, pod, kind, text, node, other]) => ({ time, pod, kind, text, node, other })),
    grants: new Map(Object.entries(grants)),
    advice: advice.map((each) => ({ ...each, reasons: readReasons(each.reasons), notes: readReasons(each.notes) })),
  };
}

/** A source's `jobDetails` is undefined until it has one, and then it calls `onChange`. */
class FileSource {
  state = "file";
  #detailsByJob;
  #unpacking;

  constructor(onChange) {
    this.onChange = onChange;
  }

  start() {
    this.model = readPicture(JSON.parse(byId("picture").textContent));
    this.onChange();
  }

  jobDetails(job) {
    this.#unpacking ??= this.#unpack();
    return this.#detailsByJob && readJobDetails(this.#detailsByJob[job.key]);
  }

  async #unpack() {
    const text = atob(byId("job-details").textContent);
    const bytes = new Uint8Array(text.length).map((_, at) => text.charCodeAt(at));
    const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
    this.#detailsByJob = await new Response(stream).json();
    this.onChange();
  }
}

async function hmac(secret, text) {
  const bytes = (it) => new TextEncoder().encode(it);
  const key = await crypto.subtle.importKey("raw", bytes(secret), { name: "HMAC", hash: "SHA-256" }, false, ["sign"]);
  const digest = new Uint8Array(await crypto.subtle.sign("HMAC", key, bytes(text)));
  return [...digest].map((byte) => byte.toString(16).padStart(2, "0")).join("");
}

/**
 * The token goes into a header and this tab's storage, and never into an address that is sent.
 * A daemon's outlives the daemon, and anyone may listen on its port meanwhile. So that one is never
 * sent: the header has its signature of the challenge that the running daemon sets.
 */
class LiveSource {
  state = "connecting";
  #token = remembered("sessionStorage", "token");
  #signature;
  #tag;
  #timer;
  #isPolling = false;
  #skew = 0;
  #detailsByJob = new Map();
  #wanted = new Map();
  #isAsking = false;

  constructor(onChange) {
    this.onChange = onChange;
  }

  get hasToken() {
    return !!this.#token;
  }

  get #signs() {
    return this.#token?.startsWith("berth-page.");
  }

  /** By the server's clock. */
  get now() {
    return (Date.now() + this.#skew) / 1000;
  }

  start() {
    document.addEventListener("visibilitychange", () => document.hidden || this.#poll());
    this.#poll();
  }

  signIn(token) {
    this.#token = remembered("sessionStorage", "token", token.trim());
    this.#signature = undefined;
    this.#poll();
  }

  /** Asked for one at a time, and anew when it is old or its job's pods have changed. */
  jobDetails(job) {
    const known = this.#detailsByJob.get(job.key);
    const version = JSON.stringify([[...statesOf(job)], job.waiting?.reasons]);
    if (known?.version !== version || Date.now() - known.at > DETAILS_MS) {
      this.#wanted.set(job.key, { job, version });
      queueMicrotask(() => this.#ask());
    }
    return known?.jobDetails;
  }

  /** Before each rendering, so that only what is on the screen is asked for. */
  forgetWishes() {
    this.#wanted.clear();
  }

  async #ask() {
    if (this.#isAsking || this.state !== "live" || !this.#wanted.size) return;
    this.#isAsking = true;
    const [{ job, version }] = this.#wanted.values();
    const query = new URLSearchParams({ namespace: job.namespace, job: job.title });
    const jobDetails = await this.#get(`page/job?${query}`).then((reply) => reply.json()).catch(() => null);
    if (this.#detailsByJob.size > 1000) this.#detailsByJob.clear();
    this.#detailsByJob.set(job.key, { jobDetails: readJobDetails(jobDetails), version, at: Date.now() });
    this.#isAsking = false;
    this.onChange();
  }

  #get(path, headers = {}) {
    // A header holds bytes, so a token is sent as its UTF-8.
    const token = String.fromCharCode(...new TextEncoder().encode((this.#signs ? this.#signature : this.#token) ?? ""));
    if (token) headers.Authorization = `Bearer ${token}`;
    return fetch(path, { headers, signal: AbortSignal.timeout(PATIENCE_MS) });
  }

  async #poll() {
    clearTimeout(this.#timer);
    if (this.#isPolling) return;
    const token = this.#token;
    this.#isPolling = true;
    const watchdog = setTimeout(() => {
      if (this.state === "live") this.state = "stalled";
      this.onChange();
    }, STALL_MS);
    const { state, picture, tag } = await this.#fetchPicture().catch(() => ({ state: "disconnected" }));
    clearTimeout(watchdog);
    this.#isPolling = false;
    if (token !== this.#token) return this.#poll();
    this.state = state;
    if (state === "live") this.heard = this.now;
    if (picture) [this.model, this.#tag] = [readPicture(picture), tag];
    if (state === "locked") this.model = this.#tag = undefined;
    else if (!document.hidden) this.#timer = setTimeout(() => this.#poll(), POLL_MS);
    this.onChange();
  }

  async #fetchPicture() {
    const ask = () => this.#get("page/picture", this.#tag ? { "If-None-Match": this.#tag } : {});
    let reply = await ask();
    if (reply.status === 401 && this.#signs) {
      this.#signature = await hmac(this.#token, reply.headers.get("Berth-Challenge") ?? "");
      reply = await ask();
    }
    if (reply.status === 401) return { state: "locked" };
    const skew = Date.parse(reply.headers.get("Date")) - Date.now();
    this.#skew = Math.abs(skew) > 5000 ? skew : 0;
    if (reply.status === 304) return { state: "live" };
    if (!reply.ok) return { state: "disconnected" };
    return { state: "live", picture: await reply.json(), tag: reply.headers.get("ETag") };
  }
}
