// The Stick screen: one stick for the day's fields, with what to mix for them.
import { CONFLICT, Unreachable, post, request } from "./api.js";
import { $, button, doing, download, items, joined, keepRows, make, mount, noticeText, percent } from "./dom.js";
import { chooseFolder, watchDrives } from "./folders.js";
import { ask, clearRefusal, options, refuse } from "./forms.js";
import { mixTable } from "./mixes.js";
import { fieldChoice } from "./stick_choice.js";
import { setup } from "./units.js";
import { workspace } from "./workspace.js";

// The formats that each tick applies to.
const TICKS = { water_test: null, split: ["isoxml", "agras", "shapefile"], patches_only: ["shapefile", "kml", "gpkg"] };
const WATER_ONLY = "This is the water test: fill with water only. For your fields, untick the test and write the stick again.";

await mount("stick", "main");
const form = $("#stick-write");
const choice = setup.only_run ? { enter() {}, state: () => ({ runs: [setup.only_run], obstacles: [], stamp: "" }) } : fieldChoice(update);
let asked = null; // the request whose preview is wanted, as text
let shown = null; // that request, and its preview, once it has come
let [isWriting, isPreviewing, sticks] = [false, false, []];

export function enter(address) {
  const { displays, is_own_machine: isOwnMachine } = workspace.about;
  form.display.replaceChildren(...options([["", "Choose yours"], ...displays.map(({ name, title }) => [name, title[0].toUpperCase() + title.slice(1)])]));
  form.display.value = workspace.preferences.display ?? "";
  form.water_test.checked = false;
  $("#stick .back").href = address.has("with") ? `#${new URLSearchParams({ run: address.get("with"), tab: "spray" })}` : "#";
  $("#stick-choice").hidden = Boolean(setup.only_run);
  $("#stick-folder").hidden = !isOwnMachine;
  $("#stick-zip").className = isOwnMachine ? "" : "main";
  asked = null;
  choice.enter(address);
  update();
  return watchDrives((drives) => {
    sticks = drives.filter((drive) => !drive.is_card);
    showButtons();
  });
}

function wanted() {
  const { runs, obstacles, stamp } = choice.state();
  const format = workspace.about.displays.find(({ name }) => name === form.display.value)?.format;
  const ticks = Object.entries(TICKS).map(([name, formats]) => {
    form[name].parentElement.hidden = formats !== null && !formats.includes(format);
    return [name, form[name].checked && !form[name].parentElement.hidden];
  });
  const sent = { runs: form.water_test.checked ? runs.slice(0, 1) : runs, display: form.display.value, ...Object.fromEntries(ticks) };
  return { sent, stamp, obstacles: [...obstacles, ...(format ? [] : ["Choose the display in the cab. The amounts depend on it."])] };
}

/** Brings the preview up to date. Whatever was shown of other fields, or of another display, goes at once. */
async function update() {
  if ($("#stick").hidden) return;
  const now = wanted();
  if (JSON.stringify(now) === asked) return;
  [asked, shown] = [JSON.stringify(now), null];
  $("#stick-done").hidden = true;
  clearRefusal(form);
  showPreview(now.obstacles.length ? now.obstacles : ["Working out the amounts…"]);
  if (now.obstacles.length || isPreviewing) return;
  isPreviewing = true;
  const mine = asked;
  const preview = await doing("Working out the amounts", () => post("v1/stick/preview", now.sent).catch((error) => error));
  isPreviewing = false;
  if (asked !== mine) return (asked = null), update();
  if (preview instanceof Unreachable) asked = null; // It is asked for again when the flights are next listed.
  shown = preview instanceof Error ? null : { sent: now.sent, ...preview };
  showPreview(shown ? [] : [preview.message], "stop");
}

function showPreview(reasons, severity = "note") {
  const { fields = [], mixes = [] } = shown ?? {};
  $("#stick-waiting").replaceChildren(...items(reasons, severity));
  $("#stick-preview").hidden = !shown;
  $("#mixes").replaceChildren(...mixes.map((mix) => mixTable(mix, mixes.length > 1)));
  const row = (field) =>
    make(
      "tr",
      {},
      make("th", { scope: "row" }, field.name, make("small", {}, `Load ${field.choices.map((name) => `“${name}”`).join(", ")}`)),
      ...[field.area, field.volume, joined(field.saving_share !== null && percent(field.saving_share), field.money_saved)].map((text) => make("td", {}, text)),
    );
  $("#stick-fields tbody").replaceChildren(...fields.map(row));
  const notice = (field, one) => make("li", { className: one.severity }, fields.length > 1 && make("strong", {}, `${field.name}: `), noticeText({ ...one, code: null }));
  $("#stick-notices").replaceChildren(...fields.flatMap((field) => field.notices.map((one) => notice(field, one))));
  showButtons();
}

function showButtons() {
  const row = ({ name, path }) => [make("li", {}, button(`Write to ${name}`, () => writing(() => write(path, name)), "main"))];
  keepRows($("#sticks"), sticks, ({ path }) => path, row);
  $("#no-stick").textContent = workspace.about.is_own_machine
    ? sticks.length ? "" : "Plug in the USB stick, and it will appear here."
    : "Unpack the zip into the top folder of the USB stick.";
  for (const one of form.querySelectorAll("button")) one.disabled = !shown || isWriting;
}

async function writing(work) {
  isWriting = true;
  clearRefusal(form);
  showButtons();
  await doing("Writing the stick", () =>
    work().catch(async (error) => {
      if (error.status === CONFLICT) await ((asked = null), update());
      refuse(form, error);
    }),
  );
  isWriting = false;
  showButtons();
}

async function write(folder, name) {
  const { sent, stamp } = shown;
  const writeIt = (setAside) => post("v1/machine/stick", { ...sent, shown: stamp, folder, set_aside: setAside });
  const written = await writeIt(false).catch(async (error) => {
    if (error.option !== "set_aside") throw error;
    const question = `${error.message} Move that into a folder called EARLIER on the stick, and go on? Nothing is deleted.`;
    return (await ask(question, "Move it aside")) ? writeIt(true) : null;
  });
  if (written) showDone(`Written to ${name}`, `Eject the stick before you pull it out. Fill the tank from its sheet, ${written.sheet}.`, written.notes);
}

function showDone(title, words, notes) {
  if (!shown) return;
  const { sent, fields, test_steps: testSteps } = shown;
  if (sent.water_test) notes = [WATER_ONLY, ...notes];
  $("#stick-done h2").textContent = title;
  $("#stick-done p").textContent = words;
  $("#stick-done ul").replaceChildren(...items(notes));
  // The steps that every field shares come once, and each field's own follow that step.
  const steps = fields.flatMap((field) => field.steps.map((step, order) => [step, order])).toSorted(([, a], [, b]) => a - b);
  $("#stick-done ol").replaceChildren(...items([...new Set(steps.map(([step]) => step)), ...testSteps]));
  $("#stick-done").hidden = false;
  $("#stick-done").scrollIntoView({ block: "nearest" });
}

form.onchange = ({ target }) => {
  if (target === form.display && target.value) doing("Saving", () => workspace.prefer({ display: target.value }));
  update();
};
$("#stick-folder").onclick = async () => {
  const folder = await doing("Opening", () => chooseFolder("Where is the stick?", "Write here", async (path) => path));
  if (folder) writing(() => write(folder, folder.split(/[\\/]/).findLast(Boolean) ?? folder));
};
$("#stick-zip").onclick = () =>
  writing(async () => {
    const { sent, stamp } = shown;
    download(await (await request("POST", "v1/stick/zip", { json: { ...sent, shown: stamp } })).blob(), `stick-${sent.display}.zip`);
    showDone("Downloaded", "Unpack the zip into the top folder of the USB stick.", []);
  });
