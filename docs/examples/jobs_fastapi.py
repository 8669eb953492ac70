"""A job queue behind FastAPI. Start the cluster of jobs.py, and then:

uvicorn --workers 4 jobs_fastapi:app
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI
from jobs import ADDRESSES, SECRET, Jobs

import zabfast

client = zabfast.Client(ADDRESSES, Jobs, secret=SECRET)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with client:
        yield


app = FastAPI(lifespan=lifespan)


@app.post("/jobs/{job}")
async def put(job: str) -> dict[str, int]:
    return {"size": await client.call(Jobs.put, job)}


@app.post("/take")
async def take() -> dict[str, str | None]:
    return {"job": await client.call(Jobs.take)}


@app.get("/size")
async def size() -> dict[str, int]:
    return {"size": await client.read(Jobs.size)}
