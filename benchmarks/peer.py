"""`implicit` with a twinrec model's vectors. As a program: that behind a plain FastAPI route."""

import sys

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from scipy import sparse
from threadpoolctl import threadpool_limits

import twinrec


def als_with_vectors_of(model):
    (vectors,) = model.ranker.scorers
    with threadpool_limits(1, "blas"):
        peer = AlternatingLeastSquares(vectors.users.shape[1])
    peer.user_factors, peer.item_factors = np.array(vectors.users), np.array(vectors.items)
    return peer, sparse.csr_matrix(model.ranker.history, copy=True)


def serve(folder, port):
    import uvicorn
    from fastapi import FastAPI

    (peer, history), app = als_with_vectors_of(twinrec.load(folder)), FastAPI()
    threadpool_limits(1, "blas")

    @app.get("/recommend")
    def recommend(user: int, k: int = 10):
        items, scores = peer.recommend(user, history[user], k)
        rows = enumerate(zip(items.tolist(), scores.tolist(), strict=True), 1)
        return {"items": [{"item_id": i, "rank": r, "score": s} for r, (i, s) in rows]}

    uvicorn.run(app, port=port, log_level="warning")


if __name__ == "__main__":
    serve(sys.argv[1], int(sys.argv[3]))
