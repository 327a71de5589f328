// Plans a flight over one field, draws its lines, and downloads its mission.
import { get, post, request } from "./api.js";
import { $, button, counted, doing, download, figure, items, joined, make, mount, percent, rounded, setText } from "./dom.js";
import { fieldMap, markFields, nameLabel } from "./field_map.js";
import { clearRefusal, options, refuse } from "./forms.js";
import { latLng, map } from "./map.js";
import { fillQuantities, prepareQuantities, quantityText, readQuantities } from "./units.js";
import { workspace } from "./workspace.js";

const USUAL_WEED_CM = 10;
const BATTERY_COLOURS = ["#ffffff", "#ffd24a", "#6fd3ff", "#ff9ad5"];

await mount("plan", "aside");
const form = $("#plan-form");
prepareQuantities(form);
const cameras = new Map((await get("v1/cameras")).map((camera) => [camera.name, camera]));
for (const [label, group] of Map.groupBy(cameras.values(), (camera) => (camera.takes_photos ? "For photos or video" : "For video only"))) {
  form.camera.append(make("optgroup", { label }, ...options(group.map(({ name, description }) => [name, description]))));
}
const layer = L.layerGroup();
let [field, heightM, takeOff] = [null, null, null];
let asked = null; // the latest request. Only its plan is shown, and its mission downloaded.

const inUnits = (value, measure, digits) => quantityText(value, measure, workspace.units, digits);

export async function enter(address) {
  field = workspace.fields.find(({ id }) => String(id) === address.get("plan"));
  if (!field) return void (location.hash = "fields");
  [heightM, takeOff] = [null, null];
  $("#plan .back").href = `#fields=${field.id}`;
  setText($("#plan-field"), joined(field.name, field.customer, inUnits(field.area_ha, "area")));
  const { camera, gnss } = workspace.preferences;
  form.camera.value = localStorage.getItem("drone") ?? camera ?? "mavic-3e";
  form.rtk.checked = gnss === "rtk";
  fillQuantities(form, { weed_size_cm: USUAL_WEED_CM }, workspace.units);
  fieldMap.onPick = null;
  markFields([field.id]);
  layer.clearLayers().addTo(map);
  map.on("click", setTakeOff);
  replan();
  return () => (layer.remove(), map.off("click", setTakeOff));
}

function setTakeOff({ latlng: { lng, lat } }) {
  takeOff = [lng, lat];
  replan();
}

async function replan() {
  const { takes_photos: takesPhotos } = cameras.get(form.camera.value);
  form.capture.options[0].disabled = !takesPhotos;
  if (!takesPhotos) form.capture.value = "video";
  const mine = (asked = {
    field_id: field.id,
    camera: form.camera.value,
    photos: form.capture.value === "photos",
    gnss: form.rtk.checked ? "rtk" : "standard",
    height_m: heightM,
    take_off: takeOff,
    units: workspace.units,
    weed_size_cm: readQuantities(form).weed_size_cm ?? "?",
  });
  clearRefusal(form);
  $("#plan-download").disabled = true;
  $("#plan-result").classList.add("stale");
  const plan = await doing("Planning", () => post("v1/flight-plans", mine).catch((error) => void (asked === mine && refuse(form, error))));
  if (asked !== mine) return;
  layer.clearLayers();
  $("#plan-result").hidden = !plan;
  $("#plan-result").classList.remove("stale");
  if (!plan) return;
  describe(plan);
  draw(plan);
}

function describe(plan) {
  $("#plan-figures").replaceChildren(
    figure(counted(Math.max(Math.round(plan.minutes), 1), "minute"), plan.batteries === 1 ? "on one battery" : `on ${plan.batteries} batteries`),
    figure(inUnits(plan.height_m, "length"), "above take-off"),
  );
  const photos = plan.photo_spacing_m ? `, with a photo every ${inUnits(plan.photo_spacing_m, "length")}` : "";
  const found = plan.recall === null ? "" : ` About ${percent(plan.recall)} of weeds of that size should be found.`;
  const lines = `Fly ${counted(plan.line_count, "line")}, at most ${inUnits(plan.line_spacing_m, "length")} apart, at ${inUnits(3.6 * plan.speed_m_s, "speed")}`;
  setText($("#plan-settings"), `${lines}${photos}. Set the shutter to 1/${Math.round(1 / plan.shutter_s)} s or faster.${found}`);
  $("#plan-heights tbody").replaceChildren(...plan.heights.map((row) => heightRow(row, row.height_m === plan.height_m)));
  const quicker = { photos: "For the same detail, photos are quicker than video.", video: "For the same detail, video is quicker than photos." };
  setText($("#plan-quicker"), quicker[plan.video_or_photos?.quicker] ?? "");
  const hasFile = plan.mission_formats.length > 0;
  const byHand = hasFile ? [] : [`${cameras.get(asked.camera).app} cannot load a mission file. Enter these figures in it by hand.`];
  $("#plan-cautions").replaceChildren(...items([...byHand, ...plan.cautions]));
  $("#plan-download").disabled = !hasFile;
}

function heightRow(row, isChosen) {
  const choose = button(inUnits(row.height_m, "length"), () => ((heightM = row.height_m), replan()), "quiet");
  choose.ariaPressed = String(isChosen);
  const finds = [row.recall === null ? "–" : percent(row.recall), inUnits(100 * row.smallest_weed_m, "size", 2)];
  const costs = [rounded(Math.max(Math.round(row.minutes), 1)), String(row.batteries), Math.max(row.gigabytes, 0.1).toFixed(1)];
  const cells = [choose, ...finds, ...costs];
  return make("tr", {}, ...cells.map((cell) => make("td", {}, cell)));
}

function draw({ flights, lines }) {
  flights.forEach(({ take_off: start, path }, i) => {
    const color = BATTERY_COLOURS[i % BATTERY_COLOURS.length];
    layer.addLayer(L.polyline([start, ...path].map(latLng), { color, weight: 1.5, dashArray: "4 5", interactive: false }));
    layer.addLayer(L.circleMarker(latLng(start), { color, radius: 6, fillOpacity: 1, interactive: false }));
  });
  layer.addLayer(L.polyline(lines.map((line) => line.map(latLng)), { color: "#fff", weight: 2.5, interactive: false }));
  layer.addLayer(nameLabel("Take-off", { permanent: true, direction: "top" }).setLatLng(latLng(flights[0].take_off)));
}

form.onsubmit = (event) => event.preventDefault();
form.onchange = () => {
  localStorage.setItem("drone", form.camera.value);
  heightM = null;
  replan();
};
$("#plan-download").onclick = () =>
  doing("Writing the mission", async () => {
    // Pilots' apps take only plain names.
    const name = field.name.normalize("NFKD").replace(/[^A-Za-z0-9 -]/g, "").replace(/^[ -]+/, "").slice(0, 40).trim() || "mission";
    download(await (await request("POST", "v1/flight-plans/mission", { json: asked, query: { name } })).blob(), `${name} mission.zip`);
  });
