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
# Each page's address, and what a key must be allowed, as `/access` names it, for its link to show.
NAVIGATION = {
    "triage": ("./", "predict"),
    "worklist": ("worklist", "read_cases"),
    "review": ("review", "review"),
    "status": ("status", "read_status"),
}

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
    links = [_link(page, is_current=page == name) for page in NAVIGATION]
    content = Template(_read(name)).substitute(desk=_read("desk"), undo=_read("undo"))
    return Template(_read("layout")).substitute(name=name, title=name.title(), links="".join(links), content=content)


def _link(page: str, *, is_current: bool) -> str:
    address, needs = NAVIGATION[page]
    state = 'aria-current="page"' if is_current else "hidden"
    return f'<a href="{address}" data-needs="{needs}" {state}>{page.title()}</a>'


def _read(name: str) -> str:
    return (HERE / f"{name}.html").read_text("utf-8")
