"""The least that FastAPI does for an upload: it reads the body, and answers with its length."""

import sys

import uvicorn
from fastapi import FastAPI, Request

app = FastAPI()


@app.get("/readyz")
async def ready() -> None:
    return None


@app.post("/predict")
async def predict(request: Request) -> dict[str, int]:
    return {"bytes": len(await request.body())}


if __name__ == "__main__":
    uvicorn.run(app, port=int(sys.argv[-1]), access_log=False)
