"""The web page at `/`: plain files, which may load nothing from anywhere else."""

from pathlib import Path

from fastapi import APIRouter, HTTPException
from starlette.responses import FileResponse

from demur.storage import shipped

HERE = Path(__file__).parent
ASSETS = {path.name: path for path in [*HERE.glob("*.css"), *HERE.glob("*.js"), *shipped("examples").glob("*.png")]}
POLICY = "default-src 'self'; img-src 'self' blob: data:; base-uri 'none'; frame-ancestors 'none'"

page_router = APIRouter(include_in_schema=False)


@page_router.get("/")
async def page() -> FileResponse:
    return FileResponse(HERE / "index.html", headers={"Content-Security-Policy": POLICY, "Cache-Control": "no-cache"})


@page_router.get("/assets/{name}")
async def asset(name: str) -> FileResponse:
    if name not in ASSETS:
        raise HTTPException(404)
    return FileResponse(ASSETS[name], headers={"Cache-Control": "no-cache"})
