"""A job queue behind Flask. Start the cluster of jobs.py, and then:

gunicorn --workers 4 jobs_flask:app

`--preload`, `--threads` and `--worker-class gevent` work too. Each worker gets its own session.
"""

from flask import Flask
from jobs import ADDRESSES, SECRET, Jobs

import zabfast

app = Flask(__name__)
client = zabfast.BlockingClient(ADDRESSES, Jobs, secret=SECRET)
client.start()


@app.post("/jobs/<job>")
def put(job: str) -> dict[str, int]:
    return {"size": client.call(Jobs.put, job)}


@app.post("/take")
def take() -> dict[str, str | None]:
    return {"job": client.call(Jobs.take)}


@app.get("/size")
def size() -> dict[str, int]:
    return {"size": client.read(Jobs.size)}
