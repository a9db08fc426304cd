"""A music site's feeds and listener counts, in FastAPI.

    uvicorn fastapi_site:app --workers 2

Each worker opens the store for itself. It is ./rillfold-data, unless RILLFOLD_STORE names another.
"""

from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import Depends, FastAPI, Header, Request
from fastapi.responses import JSONResponse
from msgspec import to_builtins

import rillfold

PLAYS = {"metrics": {"listeners": {"aggregate": "unique", "field": "user", "by": ["track"]}}}


@asynccontextmanager
async def lifespan(app: FastAPI):
    async with rillfold.open_async() as db:
        await db.streams.define("plays", PLAYS)  # Nothing happens if it is defined so already.
        yield {"db": db}


async def database(request: Request) -> rillfold.AsyncDatabase:
    return request.state.db


app = FastAPI(lifespan=lifespan)
Db = Annotated[rillfold.AsyncDatabase, Depends(database)]


@app.exception_handler(rillfold.RillfoldError)
async def refused(request: Request, error: rillfold.RillfoldError):
    return JSONResponse({"detail": str(error)}, error.status)


@app.put("/users/{user}/tracks/{track}")
async def publish(db: Db, user: str, track: str, title: str):
    await db.feeds.add(f"user:{user}", track, data={"title": title})


@app.put("/users/{user}/follows/{other}")
async def follow(db: Db, user: str, other: str):
    await db.feeds.follow(f"home:{user}", f"user:{other}")


@app.get("/users/{user}/home")
async def home(db: Db, user: str, cursor: str | None = None):
    return to_builtins(await db.feeds.read(f"home:{user}", cursor=cursor))


@app.post("/users/{user}/plays/{track}")
async def play(
    db: Db, user: str, track: str, idempotency_key: Annotated[str | None, Header()] = None
):
    key = idempotency_key and f"{user}/{idempotency_key}"  # Then a client's retry counts once.
    await db.streams.send("plays", [{"user": user, "track": track}], idempotency_key=key)


@app.get("/tracks/{track}/listeners")
async def listeners(db: Db, track: str):
    daily = await db.stats.query(
        "plays", "listeners", where={"track": track}, every="day", last="7d", fill=True
    )
    return {row.time.date(): row.value for row in daily.rows}
