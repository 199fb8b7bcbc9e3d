"""Generated logs. Users and items have planted tastes, and their degrees follow power laws."""

import numpy as np
import polars as pl

_TASTES_OF_A_USER = 3
_STRAY_SHARE = 0.15  # Of the events, which follow popularity alone.


def planted_tastes(users, items, events, tastes=200, hubs=3, seed=0):
    """A large log of user_id and item_id, in chunks. An item's taste is its id modulo `tastes`.

    Each user has three tastes, and half of all users have each of the first `hubs` items.
    """
    random = np.random.default_rng(seed)
    activity = np.minimum(random.pareto(2.0, users) + 0.5, 200)
    degrees = np.maximum(activity * ((events - hubs * users / 2) / activity.sum()), 1)
    degrees = (degrees + random.random(users)).astype(np.int32)
    popularity = np.cumsum((np.arange(items // tastes) + 5.0) ** -0.8)
    likes = user_tastes(users, tastes, seed)
    for owners in np.array_split(np.arange(users, dtype=np.int32), -(-events // 2_000_000)):
        who = np.repeat(owners, degrees[owners])
        taste = likes[who, random.integers(_TASTES_OF_A_USER, size=len(who))]
        stray = random.random(len(who)) < _STRAY_SHARE
        taste[stray] = random.integers(tastes, size=stray.sum())
        what = popularity.searchsorted(random.random(len(who)) * popularity[-1]) * tastes + taste
        fans, hub = np.nonzero(random.random((len(owners), hubs)) < 0.5)
        columns = {"user_id": np.append(who, owners[fans]), "item_id": np.append(what, hub)}
        yield pl.DataFrame(columns).cast(pl.Int32).sample(fraction=1, shuffle=True, seed=seed)


def user_tastes(users, tastes=200, seed=0):
    return np.random.default_rng([seed, 1]).integers(tastes, size=(users, _TASTES_OF_A_USER))


def latent_factors(users, items, mean_degree, factors=8, sharpness=2.0, lifetime=None, seed=0):
    """A small log of user_id, item_id, plays and time, from a softmax over latent factors.

    With a `lifetime`, as a share of the log's span, an item comes out at some time and then fades.
    """
    random = np.random.default_rng(seed)
    vectors = random.standard_normal((items, factors)) * sharpness / factors**0.5
    popularity, releases = -np.log(np.arange(items) + 10), random.uniform(-0.2, 1, items)
    rows = []
    for user in range(users):
        logits = vectors @ random.standard_normal(factors) + popularity
        count = int(np.clip(mean_degree * random.lognormal(-0.125, 0.5) + 0.5, 1, items // 2))
        chosen = np.argpartition(-logits - random.gumbel(size=items), count)[:count]
        plays = np.exp((logits[chosen] - logits[chosen].min()) / 2 + random.normal(size=count))
        delays = random.exponential(lifetime or 0, count)
        times = releases[chosen] + delays if lifetime else random.random(count)
        rows.append((np.full(count, user), chosen, np.ceil(plays), times))
    names, columns = ("user_id", "item_id", "plays", "time"), zip(*rows, strict=True)
    frame = pl.DataFrame(dict(zip(names, map(np.concatenate, columns), strict=True)))
    seconds = (1.7e9 + 3e7 * pl.col("time")).cast(pl.Int64).alias("time")
    return frame.filter(pl.col("time").is_between(0, 1)).with_columns(seconds).sort("time")
