// The run's heading, and the Field tab: what was found, how far to trust it, and the report.
import { getBlob, post, send } from "./api.js";
import { $, count, dayText, doing, download, figure, joined, noticeItems, noticeText, percent } from "./dom.js";
import { askForName } from "./naming.js";
import { setup } from "./units.js";
import { workspace } from "./workspace.js";

export function showOverview(run) {
  run.on("state", () => describe(run));
  $("#report").onclick = () => downloadReport(run);
  $("#to-spray").onclick = () => run.show("spray");
  $("#keep-field").onclick = () => keepAsField(run);
}

const nameOf = (run) => run.state.name || run.flight?.name || run.state.folder;

export function downloadReport(run) {
  return doing("Making the report", async () => {
    const { contractor } = workspace.preferences;
    if (!(await run.saved(contractor && contractor !== run.state.options.contractor ? { contractor } : {}))) {
      throw new Error("A change under Spray was refused, so the report would not match the screen. Mend that first.");
    }
    const name = [run.state.options.customer, nameOf(run), run.flight?.day].filter(Boolean).join(" ");
    download(await getBlob(`${run.path}/files/report.html`), `${name}.html`);
  });
}

function describe(run) {
  const { summary, options } = run.state;
  const kinds = [summary.synthetic && "synthetic", summary.partial && "partial", summary.live?.provisional && "provisional"].filter(Boolean);
  $("#title").textContent = nameOf(run) + (kinds.length ? ` (${kinds.join(", ")})` : "");
  $("#subtitle").textContent = joined(options.customer, options.farm, run.flight && dayText(run.flight.day));
  document.title = `${nameOf(run)}: weedscout`;
  const isLost = ({ code }) => code === "model_lost";
  $("#lost").hidden = !summary.model_is_lost;
  $("#lost").textContent = summary.notices.filter(isLost).map(noticeText).join(" ");
  $("#warnings").replaceChildren(...noticeItems(summary.notices.filter((notice) => !isLost(notice))));
  $("#size-note").textContent = summary.patches ? "" : `Most weeds under ${run.text(100 * summary.smallest_weed_m, "size", 2)} across are missed.`;
  let weeds = figure(count(summary.weeds), summary.weeds === 1 ? "weed" : "weeds");
  if (summary.patches) weeds = figure("Not known", "how weedy it is");
  if (summary.patches?.has_enough_marks) weeds = figure(percent(summary.patches.weedy_share), "of the field is weedy");
  const doubtful = figure(count(summary.doubtful_plants), summary.doubtful_plants === 1 ? "doubtful plant" : "doubtful plants");
  doubtful.hidden = Boolean(summary.patches);
  $("#rows-note").hidden = Boolean(summary.patches);
  $("#figures").replaceChildren(
    weeds,
    figure(percent(summary.seen_ha / summary.field_ha), `of ${run.text(summary.field_ha, "area")} seen`),
    doubtful,
    figure(run.text(summary.position_error.absolute_95_m, "length", 2), "position error (95%)"),
  );
  const { rows } = summary;
  $("#rows-note").textContent = rows
    ? `Crop rows ${run.text(100 * rows.spacing_m, "size", 2)} apart, on a bearing of ${Math.round(rows.bearing_deg)}°, were found on ${percent(rows.found_share)} of the ground.`
    : "No crop rows were found.";
  $("#keep-field").hidden = Boolean(setup.only_run || run.flight?.field_id) || !summary.has_boundary || run.state.field.type !== "Polygon";
}

/** Makes a field of the boundary that was drawn on this run, so that the next card finds it. */
function keepAsField(run) {
  return askForName("Add it to my fields", run.state.options, async (name) => {
    const { id } = await post("v1/workspace/fields", { ...name, corners: run.state.field.coordinates[0] });
    await send("PUT", `v1/workspace/flights/${run.id}/field`, { field_id: id });
    run.flight.field_id = id;
    await run.saved(name);
  });
}
