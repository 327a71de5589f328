// The models that a flight can be mapped with. One that has no title here is listed by its name.
import { options } from "./forms.js";
import { workspace } from "./workspace.js";

const TITLES = {
  default: "Any row crop",
  green: "Fallow or stubble: all green is weed",
  patches: "Pasture or closed crop: I mark the weeds",
  scout: "Young potato or maize only (scout)",
  adl: "For research: ADL-YOLOv8",
  eds: "For research: EDS-YOLOv8",
};

export function modelOptions() {
  const [first, ...others] = workspace.about.models;
  const known = Object.keys(TITLES).filter((name) => others.includes(name));
  const names = [first, ...others.filter((name) => !known.includes(name)), ...known];
  return options(names.map((name) => [name, TITLES[name] ?? `The model called ${name}`]));
}
