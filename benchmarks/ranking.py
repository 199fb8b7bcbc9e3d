"""Recommending from a saved Yelp2018 model, beside `implicit` with the same vectors."""

from harness import Figure, command, in_a_new_process, median_seconds

_SINGLE_USERS = range(0, 30_000, 15)


def time_lists(folder):
    import numpy as np
    from peer import als_with_vectors_of
    from threadpoolctl import threadpool_limits

    import twinrec

    model = twinrec.load(folder)
    peer, history = als_with_vectors_of(model)

    def with_one_blas_thread(job):
        def limited():
            with threadpool_limits(1, "blas"):
                job()

        return limited

    def beside(ours, theirs):
        """The peer gets the faster of its default threads and the one that it advises."""
        mine, *peers = median_seconds(ours, theirs, with_one_blas_thread(theirs), repeats=5)
        return mine, min(peers)

    everyone = np.arange(history.shape[0])
    return beside(
        lambda: model.recommend(model.users, 20), lambda: peer.recommend(everyone, history, 20)
    ), beside(
        lambda: [model.recommend(user, 10) for user in _SINGLE_USERS],
        lambda: [peer.recommend(user, history[user], 10) for user in _SINGLE_USERS],
    )


def figures(folder):
    command("train", "yelp2018", "--model", "twincl", "--epochs", 1, "--out", folder)
    ((ours, theirs), one_user), _ = in_a_new_process(time_lists, folder)
    detail = f"{ours:.2f} s against {theirs:.2f} s"
    yield Figure("Top 20 for all: times as fast as implicit", theirs / ours, 2.5, detail=detail)
    ours, theirs = (1000 * seconds / len(_SINGLE_USERS) for seconds in one_user)
    detail = f"{ours:.3f} ms against {theirs:.3f} ms"
    yield Figure("Top 10 for one: times as fast as implicit", theirs / ours, 1, detail=detail)
    helping, recommending = median_seconds(
        lambda: command("--help"), lambda: command("recommend", folder, "--user", 0), repeats=5
    )
    yield Figure("`twinrec --help`: seconds", helping, at_most=0.3)
    yield Figure("`twinrec recommend DIR --user 0`: seconds", recommending, at_most=1)
