"""The files that may hold areas. A server's client needs to know them without loading any GIS library."""

PLAIN_AREA_SUFFIXES = ".geojson", ".json", ".shp", ".gpkg", ".kml"
AREA_SUFFIXES = *PLAIN_AREA_SUFFIXES, ".kmz", ".zip"
