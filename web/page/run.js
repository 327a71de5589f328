// One finished run: its state, and its corrections on their way to the server.
import { get, post, request } from "./api.js";
import { doing, rounded } from "./dom.js";
import { guard } from "./leaving.js";

const QUICK_APPLY_MS = 1200;

/** Fires "state" when the run's files have changed, "corrections" when its corrections have, and "tab" when a tab is shown. */
export class Run extends EventTarget {
  state = null;
  corrections = [];
  tab = "field";
  /** The function that handles clicks on the map while a tool is active. */
  tool = null;
  #turn = Promise.resolve();
  #applied = Promise.resolve();
  #unsent = 0;
  #timer = 0;
  #applyMs = 0;
  /** The ids of the corrections removed from a list since the last new correction, so that Undo can restore them. */
  #removed = [];
  /** Saves the Spray tab's changes, with any `more`, and resolves to whether they were accepted. That tab sets it. */
  saved = async () => true;

  /** `flight` is its row in the workspace, if it has one. */
  constructor(id, flight) {
    super();
    Object.assign(this, { id, flight });
    this.path = `v1/runs/${encodeURIComponent(id)}`;
    guard(() => this.#unsent && "A correction is still being saved.", () => this.settled());
  }

  on(names, listener) {
    for (const name of names.split(" ")) this.addEventListener(name, listener);
  }

  fire(name, detail) {
    this.dispatchEvent(new CustomEvent(name, { detail }));
  }

  async load() {
    this.take(await get(this.path));
  }

  take(state) {
    const isNew = state.stamp !== this.state?.stamp;
    this.state = state;
    if (isNew) this.fire("state");
  }

  loadCorrections() {
    return this.inTurn("Loading", async () => {
      this.corrections = await get(`${this.path}/corrections`);
      this.fire("corrections");
    });
  }

  /** Runs `work` after all earlier work, so that keys may be pressed faster than the server answers. */
  inTurn(what, work) {
    return (this.#turn = this.#turn.then(() => doing(what, work)));
  }

  /** Sends a correction. Returns it as stored, or undefined if it was refused. `onRefusal` may show why in its own place. */
  correct(said, onRefusal) {
    return this.#change(said.kind === "control" ? "Aligning the flight" : "Saving", async () => {
      const kept = await post(`${this.path}/corrections`, said).catch(onRefusal && ((error) => void onRefusal(error)));
      if (!kept) return;
      this.corrections.push(kept);
      this.#removed = [];
      return kept;
    });
  }

  /** Removes a correction. Undo restores it. */
  async remove(id) {
    if (await this.undo(id)) this.#removed.push(id);
  }

  /** Undoes the correction with this id, or by default the latest change. */
  undo(id) {
    return this.#change("Undoing", async () => {
      if (id === undefined && this.#removed.length) {
        this.corrections.push(await post(`${this.path}/corrections/${this.#removed.pop()}/restore`));
        return;
      }
      const latest = this.corrections.at(-1);
      const question = `The latest correction is not a plant (${latest?.kind.replace("_", "-")}). Remove it?`;
      if (id === undefined && !(latest && (["plant", "example"].includes(latest.kind) || confirm(question)))) return;
      id ??= latest.id;
      const undone = await (await request("DELETE", `${this.path}/corrections/${id}`)).json();
      this.corrections = this.corrections.filter((one) => one.id !== id);
      this.fire("undone", undone);
      return undone;
    });
  }

  /** Writes the run's files. It waits for the corrections so far, but later ones do not wait for it. */
  apply() {
    clearTimeout(this.#timer);
    this.#timer = 0;
    const write = async () => {
      const started = performance.now();
      await post(`${this.path}/apply`);
      this.#applyMs = performance.now() - started;
      await this.inTurn("Updating the map", async () => {
        await this.load();
        this.corrections = await get(`${this.path}/corrections`); // a control point moves them
        this.fire("corrections");
      });
    };
    return (this.#applied = Promise.all([this.#turn, this.#applied]).then(() => doing("Updating the map", write)));
  }

  /** Resolves once every correction so far is in the run's files. */
  settled() {
    return this.#timer ? this.apply() : Promise.all([this.#turn, this.#applied]);
  }

  show(tab) {
    this.tab = tab;
    this.fire("tab");
  }

  /** Formats a metric value in the run's units. */
  text(value, measure, digits) {
    const [unit, factor] = this.state.units[measure];
    return `${rounded(value * factor, digits)}${unit.startsWith("/") ? "" : " "}${unit}`;
  }

  #change(what, work) {
    this.#unsent += 1;
    clearTimeout(this.#timer);
    // A large run is slow to rewrite, so the update waits for a longer pause in the corrections.
    this.#timer = setTimeout(() => this.apply(), Math.max(QUICK_APPLY_MS, this.#applyMs));
    return this.inTurn(what, async () => {
      try {
        return await work();
      } finally {
        this.#unsent -= 1;
        this.fire("corrections");
      }
    });
  }
}
