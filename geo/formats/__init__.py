"""Writing large GIS layers straight from arrays. GDAL takes one feature at a time, which is over ten times slower."""
