// The pictures of one question: the plant, the ground around it, and a sheet of plants like it.
import { getBlob } from "./api.js";
import { $, make, pause, percent, setPicture } from "./dom.js";

export const SHEET_KEYS = [..."1234567890-"];
const CLOSE_UP_M = 0.4;
const LEAST_SURROUNDINGS_M = 1.2;
const SHEET_GROUND_M = 0.45;
const LOOK_MS = 300; // Nobody has judged a picture sooner, so an answer within this time is the second half of a double tap.
const IN_VIEW_SHARE = 0.6; // of a picture, which then shows the plant in its middle

export class Sheet {
  #run;
  #plant = null;
  #tiles = [];
  #readyAtMs = Infinity;
  #watcher = null;

  constructor(run) {
    this.#run = run;
  }

  /** Shows a plant, and then `alike` as their pictures arrive. Throws if the plant's own pictures cannot be fetched. */
  async show(plant, caption, alike) {
    this.clear();
    const shown = (this.#plant = { ...plant });
    const sizeM = Math.max(...plant.sides_m);
    const surroundingsM = Math.max(LEAST_SURROUNDINGS_M, 2.2 * (this.#run.state.summary.rows?.spacing_m ?? 0), 5 * sizeM);
    const frames = [[$("#close-up"), Math.max(CLOSE_UP_M, 2 * sizeM)], [$("#surroundings"), surroundingsM]];
    const pictures = await Promise.all(frames.map(([, sideM]) => this.#fetch(plant, sideM)));
    if (this.#plant !== shown) return;
    frames.forEach(([frame, sideM], i) => draw(frame, pictures[i], plant, sideM));
    $("#question figcaption").textContent = alike.length ? `${caption}. Your answer also goes for those in view; tap any that differ.` : caption;
    this.#tiles = alike.map((other, i) => this.#tile(other, SHEET_KEYS[i]));
    $("#sheet").replaceChildren(...this.#tiles.map(({ button }) => button));
    this.#watch(this.#tiles);
    await pause(LOOK_MS);
    if (this.#plant !== shown) return;
    this.#readyAtMs = performance.now();
    $("#question").setAttribute("aria-busy", false);
  }

  clear(caption) {
    this.#plant = null;
    this.#readyAtMs = Infinity;
    this.#tiles = [];
    this.#watcher?.disconnect();
    $("#question").setAttribute("aria-busy", true);
    for (const button of $("#sheet").children) button.disabled = true;
    if (caption === undefined) return;
    $("#question figcaption").textContent = caption;
    $("#sheet").replaceChildren();
  }

  /** Returns what was on the screen at this time, or null. A picture that had not arrived or been in view is in neither list. */
  seenAt(timeMs) {
    if (timeMs < this.#readyAtMs) return null;
    const seen = this.#tiles.filter(({ shownAtMs, inViewAtMs }) => Math.max(shownAtMs, inViewAtMs) + LOOK_MS <= timeMs + 1);
    const those = (isKept) => seen.filter(({ button }) => button.ariaPressed === String(isKept)).map(({ plant }) => plant);
    return { plant: this.#plant, alike: those(true), odd: those(false) };
  }

  /** Notes when each tile first comes into view. On a low screen, the last ones lie behind the buttons or below them. */
  #watch(tiles) {
    const note = (entries) => {
      for (const { target, time } of entries.filter(({ intersectionRatio }) => intersectionRatio >= IN_VIEW_SHARE)) {
        const tile = tiles.find(({ button }) => button === target);
        tile.inViewAtMs = Math.min(tile.inViewAtMs, time);
      }
    };
    this.#watcher = new IntersectionObserver(note, { root: $("aside"), rootMargin: `0px 0px -${$("#answers").offsetHeight}px`, threshold: IN_VIEW_SHARE });
    for (const { button } of tiles) this.#watcher.observe(button);
  }

  #tile(plant, key) {
    const button = make("button", { className: "picture", ariaPressed: "true", ariaLabel: "A similar plant" });
    button.append(make("img", { alt: "" }), make("span", { className: "ring" }), make("kbd", {}, key));
    button.dataset.key = key;
    button.onclick = () => (button.ariaPressed = String(button.ariaPressed === "false"));
    const tile = { plant, button, shownAtMs: Infinity, inViewAtMs: Infinity };
    const sideM = Math.max(SHEET_GROUND_M, 3 * Math.max(...plant.sides_m));
    const show = (picture) => {
      draw(button, picture, plant, sideM);
      tile.shownAtMs = performance.now();
    };
    this.#fetch(plant, sideM).then(show, () => button.remove());
    return tile;
  }

  #fetch({ lon, lat }, sideM) {
    return getBlob(`${this.#run.path}/picture`, { lon, lat, side_m: sideM });
  }
}

function draw(frame, picture, plant, sideM) {
  setPicture(frame.querySelector("img"), picture);
  frame.querySelector(".ring").style.width = percent((1.2 * Math.hypot(...plant.sides_m) + 0.03) / sideM);
}
