"""Small logs whose best policy, and the worth of any policy, are known."""

import numpy as np
import pyarrow as pa
import pyarrow.csv

SEGMENTS, OFFERS = np.array(["new", "loyal", "lapsed"]), np.array(["coupon", "gift", "none"])
# By segment and offer: the chance of a sale. Each segment has another best offer.
SALES = np.array([[0.6, 0.2, 0.1], [0.2, 0.3, 0.7], [0.1, 0.5, 0.2]])
OFFER_COLUMNS = {
    "rl.data.observation": '["segment", "age"]',
    "rl.data.action": "offer",
    "rl.data.reward": "sold",
    "rl.data.probability": "chance",
    "seed": 1,
}
WALK_COLUMNS = {
    "rl.data.observation": '["place", "day"]',
    "rl.data.action": "move",
    "rl.data.reward": "earned",
    "rl.data.episode": "walk",
    "rl.data.terminated": "over",
    "seed": 1,
}
DAYS = 6


def written(file, columns):
    pyarrow.csv.write_csv(pa.table(columns), file)
    return str(file)


def offers(rows=4000, chances=(1 / 3, 1 / 3, 1 / 3), seed=0):
    """Offers that were drawn with these chances, whoever the customer was."""
    random = np.random.default_rng(seed)
    segments, drawn = random.integers(3, size=rows), random.choice(3, rows, p=chances)
    return {
        "segment": SEGMENTS[segments],
        "age": random.integers(18, 80, rows),
        "offer": OFFERS[drawn],
        "chance": np.array(chances)[drawn],
        "sold": (random.random(rows) < SALES[segments, drawn]).astype(int),
    }


def earned(place, move):
    """Going right costs at once, and pays on every later day."""
    return place - 0.5 * move


def walks(episodes=600, is_continuous=False, seed=0, rightwards=0.5):
    """Random walks. The best moves right but for the last day, and earns 13 from a start of 0."""
    random, rows = np.random.default_rng(seed), []
    for walk in range(episodes):
        place = random.uniform(-1, 1)
        for day in range(DAYS):
            move = (
                random.uniform(-1, 1)
                if is_continuous
                else (1 if random.random() < rightwards else -1)
            )
            row = {
                "walk": walk,
                "day": day,
                "place": place,
                "move": move,
                "chance": rightwards if move == 1 else 1 - rightwards,
            }
            rows.append(row | {"earned": earned(place, move), "over": day == DAYS - 1})
            place += move
    return {name: [row[name] for row in rows] for name in rows[0]}


def walked(policy):
    """A policy's mean return."""
    places, total = np.linspace(-1, 1, 41), 0.0
    for day in range(DAYS):
        moves = np.ravel(policy([{"place": place, "day": day} for place in places]))
        total, places = total + earned(places, moves).mean(), places + moves
    return total
