"""An invented shop log, for the demo and the docs."""

import numpy as np
import polars as pl

_INTERESTS = (
    "Mug, Tea Pot, Kettle, Tea Tin, Tea Cosy, Milk Jug",
    "Tent, Sleeping Bag, Head Torch, Camp Stove, Rucksack, Flask",
    "Trowel, Watering Can, Plant Pot, Seed Tray, Garden Gloves, Secateurs",
    "Bike Helmet, Bike Bell, Pannier, Bike Lock, Cycling Jersey, Bike Pump",
    "Mixing Bowl, Whisk, Cake Tin, Rolling Pin, Apron, Oven Mitt",
    "Yoga Mat, Yoga Block, Leggings, Water Bottle, Foam Roller, Gym Bag",
    "Notebook, Fountain Pen, Desk Lamp, Pencil Case, Diary, Ink",
    "Dog Lead, Dog Bowl, Dog Bed, Chew Toy, Dog Collar, Dog Coat",
    "Headphones, Speaker, Turntable, Record Crate, Guitar Strap, Metronome",
    "Beach Towel, Goggles, Swim Cap, Sandals, Parasol, Snorkel",
)
_COLOURS = ("Red", "Blue", "Green", "Black", "White", "Yellow")
_NAMES = ("ann", "bob", "cho", "dev", "eva", "fay", "gus", "hal", "ida", "jon")


def demo_log(users: int = 1500, seed: int = 0) -> pl.DataFrame:
    """Synthetic purchases: user_id, item_id. Each user has two interests and a favourite colour."""
    random = np.random.default_rng(seed)
    products = [
        (f"{colour} {thing}", interest, shade)
        for interest, things in enumerate(_INTERESTS)
        for thing in things.split(", ")
        for shade, colour in enumerate(_COLOURS)
    ]
    titles, interests, shades = map(np.array, zip(*products, strict=True))
    appeal = random.lognormal(sigma=0.5, size=len(titles))
    rows = []
    for user in range(users):
        name = f"{_NAMES[user % len(_NAMES)]}{user // len(_NAMES) or ''}"
        liked = np.isin(interests, random.choice(len(_INTERESTS), 2, replace=False))
        odds = appeal * (1 + 80 * liked) * (1 + 6 * (shades == random.integers(len(_COLOURS))))
        basket = random.choice(titles, random.integers(6, 18), replace=False, p=odds / odds.sum())
        rows += [(name, title) for title in basket.tolist()]
    return pl.DataFrame(rows, ["user_id", "item_id"], orient="row")
