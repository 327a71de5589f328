// The Check tab of a field that is mapped by marking. Every tap or stroke teaches the map at once.
import { get, getBlob, post, request, send } from "./api.js";
import { $, all, button, count, doing, download, figure, legend, make, percent, setPicture, setText, showProblem } from "./dom.js";
import { guard } from "./leaving.js";
import { COLOURS, Tiles, latLng, map, metresAPixel } from "./map.js";

const PROPOSALS = 4;
const MAX_SKIPPED = 100;
const PICTURE_WINDOWS = 1.25; // A proposal's picture is this many times as wide as its circle, as marks.css draws it.
const CLOSE_UP_PX = 200; // Clicking a proposal zooms until its circle is this wide.
const MAX_STROKE_POINTS = 2000;

document.head.append(make("link", { rel: "stylesheet", href: "page/marks.css" }));
const markup = await (await fetch("page/marks.html")).text();

export function showMarks(run) {
  $("#check").innerHTML = markup;
  const figures = () => run.state.summary.patches;
  const key = (name) => $(`#check [data-key=${name}]`);
  const isOn = (name) => key(name).ariaPressed === "true";
  const chances = new Tiles(`${run.path}/marks/tiles`, { bounds: L.geoJSON(run.state.field).getBounds().pad(2), zIndex: 7 });
  const circles = L.layerGroup();
  const circleAt = (place, color, weight) => L.circle(place, { radius: figures().window_m / 2, color, weight, fill: false, interactive: false });
  const cursor = circleAt([0, 0], "#fff", 1);
  const skipped = new Set();
  let proposed = [];
  let proposing = 0; // Only the latest call of `propose` may change the screen.
  let unsent = 0;
  let isUnwritten = false; // The run's files, and so the other tabs, do not have the latest marks.

  const chosenLabel = () => (isOn("w") ? "weed" : "crop");
  const keyOf = ({ lon, lat }) => `${lon} ${lat}`;

  function mark(places, label) {
    const stroke = { path: places.map(({ lng, lat }) => [lng, lat]), label, species: label === "weed" ? $("#mark-target").value : "" };
    isUnwritten = true;
    unsent += 1;
    return run.inTurn("Learning", async () => {
      try {
        run.corrections.push(await post(`${run.path}/marks`, stroke));
        run.fire("corrections");
      } finally {
        if (--unsent === 0) await refit(); // Quick taps are learnt together.
      }
    });
  }

  const refit = async () => run.take(await post(`${run.path}/refit`));

  async function propose() {
    const mine = ++proposing;
    if (skipped.size > MAX_SKIPPED) skipped.clear();
    const places = await get(`${run.path}/questions`, { count: PROPOSALS + skipped.size });
    const next = places.filter((place) => !skipped.has(keyOf(place))).slice(0, PROPOSALS);
    if (mine !== proposing) return;
    const side_m = PICTURE_WINDOWS * figures().window_m;
    const pictures = await Promise.all(next.map(({ lon, lat }) => getBlob(`${run.path}/picture`, { lon, lat, side_m })));
    if (mine !== proposing) return;
    proposed = next;
    for (const image of all("#proposals img")) URL.revokeObjectURL(image.src);
    $("#proposals").replaceChildren(...next.map((place, i) => proposal(place, pictures[i])));
    setStale(false);
  }

  /** While the circles are about to change, a press must not land on one that has not been looked at. */
  function setStale(isStale) {
    $("#proposals").classList.toggle("stale", isStale);
    $("#proposals").inert = isStale;
  }

  function proposal({ lon, lat }, blob) {
    const place = L.latLng(lat, lon);
    const closeUp = Math.log2((CLOSE_UP_PX * metresAPixel(0)) / figures().window_m);
    const picture = button(setPicture(make("img", { alt: "Show this circle on the map" }), blob), () => {
      map.setView(place, closeUp, { animate: false }).addLayer(cursor.setLatLng(place));
    }, "picture");
    const answer = (label) => async () => {
      setStale(true);
      const stamp = run.state.stamp;
      await mark([place], label);
      if (run.state.stamp === stamp) propose().catch(showProblem); // Otherwise the new state has brought new ones.
    };
    const card = make("figure", {}, picture, button("Weed", answer("weed"), "weed"), button("Not weed", answer("crop"), "crop"));
    Object.assign(card.dataset, { lon, lat });
    return card;
  }

  function arrange() {
    const isShown = run.tab === "check";
    const isBrushing = isShown && isOn("b");
    for (const layer of [chances, circles]) map[isShown && !isOn("h") ? "addLayer" : "removeLayer"](layer);
    map.dragging[isBrushing ? "disable" : "enable"]();
    map.doubleClickZoom[isShown ? "disable" : "enable"]();
    $("#map").classList.toggle("brushing", isBrushing);
    if (!isShown) cursor.remove();
    if (isShown || run.tool === tap) {
      run.tool = isShown ? tap : null;
      $("#map").classList.toggle("aiming", isShown);
    }
    const side = run.text(100 * figures().window_m, "size", 2);
    const how = isOn("b") ? "Drag over the map to mark a stretch of it." : "Zoom in, and tap the map.";
    setText($("#mark-how"), `${how} A mark takes in a circle ${side} wide: Weed says that there is some in it, and Not weed that there is none.`);
  }

  function tap(place) {
    if (!isOn("b")) mark([place], chosenLabel()); // With the brush, the stroke has already marked it.
  }

  function brush(press) {
    if (run.tab !== "check" || !isOn("b") || !press.isPrimary || press.button || press.target.closest(".leaflet-control")) return;
    const label = chosenLabel();
    const weight = figures().window_m / metresAPixel();
    const line = L.polyline([map.mouseEventToLatLng(press)], { color: COLOURS[label], weight, opacity: 0.4, interactive: false }).addTo(map);
    const stroke = new AbortController();
    const end = () => (stroke.abort(), line.remove());
    const during = (name, listener) => addEventListener(name, listener, { signal: stroke.signal });
    during("pointermove", (move) => line.getLatLngs().length < MAX_STROKE_POINTS && line.addLatLng(map.mouseEventToLatLng(move)));
    during("pointerup", () => (end(), mark(line.getLatLngs(), label)));
    during("pointercancel", end);
    during("pointerdown", (other) => other.isPrimary || end()); // A second finger zooms.
  }

  function choose(name) {
    for (const one of all("#mark-labels button")) one.ariaPressed = String(one === key(name));
  }
  function toggle(name) {
    key(name).ariaPressed = String(!isOn(name));
    arrange();
  }
  function skip() {
    for (const place of proposed) skipped.add(keyOf(place));
    doing("Choosing circles", propose);
  }
  for (const [name, act] of Object.entries({ w: choose, n: choose, b: toggle, h: toggle, s: skip })) key(name).onclick = () => act(name);
  addEventListener("keydown", (event) => {
    if (event.target === $("#mark-target") && ["Enter", "Escape"].includes(event.key)) return event.target.blur();
    const isPlain = !(event.repeat || event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select, textarea"));
    if (!isPlain || run.tab !== "check") return;
    if (event.key === "Enter" && event.target === $("#map")) mark([map.getCenter()], chosenLabel());
    else all("#check [data-key]").find((one) => one.dataset.key === event.key.toLowerCase())?.click();
  });
  guard(() => unsent && "A mark is still being saved.", () => isUnwritten && run.apply());
  $("#map").addEventListener("pointerdown", brush);
  map.on("mousemove", ({ latlng }) => run.tab === "check" && map.addLayer(cursor.setLatLng(latlng)));
  map.on("keyup", () => run.tab === "check" && map.addLayer(cursor.setLatLng(map.getCenter())));

  $("#save-marks").onclick = () => run.inTurn("Saving the marks", async () => download(await getBlob(`${run.path}/marks/saved`), `${run.state.name || "field"} marks.wsm`));
  $("#load-marks").onclick = () => $("#marks-file").click();
  $("#marks-file").onchange = ({ target }) => {
    const [body] = target.files;
    target.value = "";
    run.inTurn("Learning", async () => run.take(await (await request("PUT", `${run.path}/marks/saved`, { query: { name: body.name }, body })).json()));
  };
  $("#drop-marks").onclick = () => run.inTurn("Learning", async () => run.take(await send("DELETE", `${run.path}/marks/saved`)));

  function showState() {
    describe(figures());
    if (run.tab !== "check") return;
    chances.refresh();
    proposing += 1; // Circles that are still on their way belong to the earlier state.
    setStale(true);
    get(`${run.path}/marks/colours`).then(showColours).then(propose).catch(showProblem);
  }
  function showCircles() {
    circles.clearLayers();
    for (const { lon_lat, label } of run.corrections.filter(({ kind }) => kind === "example")) {
      for (const place of lon_lat) circles.addLayer(circleAt(latLng(place), COLOURS[label], 2));
    }
  }
  run.on("state", showState);
  run.on("corrections", showCircles);
  run.on("undone", ({ detail }) => detail.kind === "example" && run.inTurn("Learning", refit));
  run.on("tab", () => {
    arrange();
    if (run.tab === "check") return showState();
    if (isUnwritten) run.apply();
    isUnwritten = false;
  });
  for (const show of [arrange, showState, showCircles]) show();
}

function showColours(colours) {
  $("#mark-legend").replaceChildren(...legend([...Object.entries(colours).map(([name, colour]) => [colour, name]), [COLOURS.green, "unlike any mark, so unseen"]]));
  $("#mark-targets").replaceChildren(...Object.keys(colours).map((value) => make("option", { value })));
}

function describe(figures) {
  const { weed_marks: weed, crop_marks: crop, weed_hit: hit, crop_spared: spared, saved_from: savedFrom } = figures;
  setText($("#mark-advice"), advice(figures));
  $("#mark-advice").classList.toggle("good", figures.has_settled);
  const saved = savedFrom ? ` It also uses ${count(figures.saved_marks)} from ${savedFrom}.` : "";
  setText($("#mark-tally"), `Marks: ${count(weed)} weed, ${count(crop)} not weed.${saved}`);
  const tested = ({ right, checked, low_95, high_95 }, what) => figure(percent(right / checked), `${what} (${right} of ${checked}; likely ${percent(low_95)} to ${percent(high_95)})`);
  $("#mark-accuracy").replaceChildren(
    ...(hit ? [tested(hit, "of the weed marks hit"), tested(spared, "of the others spared")] : []),
    ...(figures.has_enough_marks ? [figure(percent(figures.weedy_share), "of the field is weedy"), figure(percent(figures.unlike_share), "is unlike any mark")] : []),
  );
  $("#mark-caveat").hidden = !hit;
  $("#save-marks").disabled = !(weed && crop) && !savedFrom;
  $("#drop-marks").hidden = !savedFrom;
}

function advice({ least_marks: least, weed_marks: weed, crop_marks: crop, ...figures }) {
  const wanted = [weed < least && `${least - weed} more with the weed`, crop < least && `${least - crop} more without it`].filter(Boolean).join(", and ");
  if (!figures.has_enough_marks) return `The whole field is unseen until it has enough marks. Mark ${wanted}.`;
  if (wanted) return `The map rests on another field's marks. To learn how right it is here, mark ${wanted}.`;
  if (figures.has_settled) return "More marks have stopped helping. Look over the map, and then go to Spray.";
  return "More marks should still help. About 30 of each kind are usual.";
}
