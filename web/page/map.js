import { request } from "./api.js";
import { setPicture } from "./dom.js";
import { setup } from "./units.js";

export const MAX_ZOOM = 26;
export const COLOURS = { crop: "#3cdcff", weed: "#ff28c8", green: "#ffe000", none: "#ffffff", no_spray: "#ff3b30", always_spray: "#38d267", boundary: "#ffffff" };

export const map = L.map("map", { attributionControl: false, preferCanvas: true, minZoom: 2, maxZoom: MAX_ZOOM, zoomSnap: 0.25, fadeAnimation: false });
L.control.scale().addTo(map.setView([30, 0], 2));
new ResizeObserver(() => map.invalidateSize()).observe(map.getContainer());

export const latLng = ([lon, lat]) => L.latLng(lat, lon);

/** Brings these bounds into view, if they hold anything. */
export function fit(bounds, maxZoom = 23) {
  map.invalidateSize(); // It may have been hidden until now.
  if (bounds.isValid()) map.fitBounds(bounds, { padding: [30, 30], maxZoom, animate: false });
}

export function addControl(position, element) {
  L.DomEvent.disableClickPropagation(element).disableScrollPropagation(element);
  Object.assign(L.control({ position }), { onAdd: () => element }).addTo(map);
  return element;
}

/** Returns a layer of a card's flight tracks and fields. The fields for which `isChosen` holds show their gaps. */
export function cardLayer({ visits, tracks }, isChosen) {
  const shape = (geometry, style) => L.geoJSON(geometry, { interactive: false, style, pointToLayer: (_, at) => L.circleMarker(at, { radius: 2, interactive: false }) });
  const unseen = setup.density.metric.legend.at(-1)[0];
  return L.featureGroup([
    ...visits.map((visit) => shape(visit.outline, { color: "#e4ffc0", weight: 2, dashArray: visit.field_id ? null : "6 6", fillColor: "#6fbf5b", fillOpacity: isChosen(visit) ? 0.6 : 0.1 })),
    ...visits.filter((visit) => visit.is_flown || isChosen(visit)).map(({ gaps }) => shape(gaps, { stroke: false, fillColor: unseen, fillOpacity: 0.95 })),
    ...tracks.map((track) => shape(track, { color: "#fff", weight: 1.5, opacity: 0.8, dashArray: track?.type.endsWith("Point") ? null : "4 4" })),
  ]);
}

export function metresAPixel(zoom = map.getZoom(), lat = map.getCenter().lat) {
  return (40_075_016 * Math.cos((lat * Math.PI) / 180)) / 256 / 2 ** zoom;
}

/** A tile layer that sends the token, and cancels the requests for tiles that leave the screen. */
export const Tiles = L.GridLayer.extend({
  initialize(path, options) {
    this._path = path;
    L.setOptions(this, { maxZoom: MAX_ZOOM, updateWhenZooming: false, ...options });
    this.on("tileunload", ({ tile }) => {
      tile.fetching?.abort();
      URL.revokeObjectURL(tile.src);
    });
  },

  createTile(coords, done) {
    const tile = L.DomUtil.create("img");
    tile.alt = "";
    this._fetch(tile, coords).then(() => done(null, tile), (error) => done(error, tile));
    return tile;
  },

  /** Reloads the tiles in place, so that the map does not flicker. */
  refresh() {
    for (const { el, coords } of Object.values(this._tiles ?? {})) {
      this._fetch(el, coords).then(() => L.DomUtil.addClass(el, "leaflet-tile-loaded"), () => {});
    }
  },

  async _fetch(tile, { z, x, y }) {
    tile.fetching?.abort();
    tile.fetching = new AbortController();
    const blob = await (await request("GET", `${this._path}/${z}/${x}/${y}`, { signal: tile.fetching.signal })).blob();
    if (blob.size) setPicture(tile, blob);
    else tile.src = L.Util.emptyImageUrl;
  },
});
