"""Serving the page's own files, which need no token."""

from importlib.resources import files
from typing import Any

from fastapi import FastAPI
from fastapi.responses import Response
from fastapi.staticfiles import StaticFiles

from weedscout.geo import units
from weedscout.survey.products.report import maps
from weedscout.web.api.shared_types import UNFILTERED
from weedscout.web.runs.replies import MEASURES, DensityScale, PageSetup

PAGE_POLICY = "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'"


def add_page(api: FastAPI, only_run: str | None = None) -> None:
    """Adds the routes that serve the page. It shows `only_run`, or without that, the workspace."""

    @api.get("/page/setup.json", include_in_schema=False, response_model=UNFILTERED)
    def setup() -> PageSetup:
        return {
            "only_run": only_run,
            "measures": {
                name: {system: list(measure.worth(system).items()) for system in units.SYSTEMS}
                for name, measure in MEASURES.items()
            },
            "density": {
                system: DensityScale(limits=maps.DENSITY_LIMITS[system], legend=maps.density_legend(system))
                for system in units.SYSTEMS
            },
        }

    @api.get("/", include_in_schema=False)
    def page() -> Response:
        html = (files("weedscout.web") / "page/index.html").read_bytes()
        return Response(html, 200, {"Content-Security-Policy": PAGE_POLICY}, "text/html")

    api.mount("/page/leaflet", _Files(packages=[("xstatic.pkg.leaflet", "data")]))
    api.mount("/page", _Files(directory=str(files("weedscout.web") / "page")))


class _Files(StaticFiles):
    def file_response(self, full_path: Any, *more: Any, **options: Any) -> Response:
        response = super().file_response(full_path, *more, **options)
        response.headers["Cache-Control"] = "no-cache"  # Otherwise an upgrade could mix old scripts with new.
        if str(full_path).endswith(".js"):  # Windows' registry may call it plain text, which browsers refuse.
            response.headers["Content-Type"] = "text/javascript"
        return response
