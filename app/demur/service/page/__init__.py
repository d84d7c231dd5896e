"""The web pages: plain files, which may load nothing from anywhere else."""

from functools import cache
from pathlib import Path
from string import Template

from fastapi import APIRouter, HTTPException
from starlette.responses import FileResponse, HTMLResponse

from demur.storage import shipped

HERE = Path(__file__).parent
FILES = [HERE.parents[1] / "base.css", *HERE.glob("*.css"), *HERE.glob("*.js"), *shipped("examples").glob("*.png")]
ASSETS = {path.name: path for path in FILES}
POLICY = "default-src 'self'; img-src 'self' blob: data:; base-uri 'none'; frame-ancestors 'none'"
IN_THE_MENU = {"triage": "./", "worklist": "worklist", "review": "review", "status": "status"}

page_router = APIRouter(include_in_schema=False)


@page_router.get("/")
async def triage_page() -> HTMLResponse:
    return _page("triage")


@page_router.get("/worklist")
async def worklist_page() -> HTMLResponse:
    return _page("worklist")


@page_router.get("/case")
async def case_page() -> HTMLResponse:
    return _page("case")


@page_router.get("/review")
async def review_page() -> HTMLResponse:
    return _page("review")


@page_router.get("/status")
async def status_page() -> HTMLResponse:
    return _page("status")


@page_router.get("/assets/{name}")
async def asset(name: str) -> FileResponse:
    if name not in ASSETS:
        raise HTTPException(404)
    return FileResponse(ASSETS[name], headers={"Cache-Control": "no-cache"})


def _page(name: str) -> HTMLResponse:
    return HTMLResponse(_html(name), headers={"Content-Security-Policy": POLICY, "Cache-Control": "no-cache"})


@cache
def _html(name: str) -> str:
    links = [
        f'<a href="{address}"{" aria-current=page" if other == name else ""}>{other.title()}</a>'
        for other, address in IN_THE_MENU.items()
    ]
    layout, content = ((HERE / f"{file}.html").read_text("utf-8") for file in ("layout", name))
    return Template(layout).substitute(name=name, title=name.title(), links="".join(links), content=content)
