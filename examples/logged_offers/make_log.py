"""Write offers.csv: what a shop offered 8,000 customers, and the profit that followed."""

import csv
from pathlib import Path

import numpy as np

SEGMENTS, OFFERS = ("new", "loyal", "lapsed"), ("coupon", "free shipping", "nothing")
CHANCES = (0.6, 0.2, 0.2)  # the shop mostly sent a coupon
COSTS = {"coupon": 8.0, "free shipping": 4.0, "nothing": 0.0}


def chance_of_a_sale(segment: str, months: int, offer: str) -> float:
    """Loyal customers buy anyway, and only a coupon brings a lapsed one back."""
    if segment == "loyal":
        return 0.7
    if segment == "new":
        return 0.2 if offer == "nothing" else 0.5
    return 0.6 - months / 150 if offer == "coupon" else 0.05


def main() -> None:
    random = np.random.default_rng(0)
    with Path("offers.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["segment", "months", "spend", "offer", "chance", "profit"])
        for _ in range(8000):
            segment, months = random.choice(SEGMENTS), random.integers(1, 48)
            spend, drawn = round(random.uniform(60, 160), 2), random.choice(3, p=CHANCES)
            offer = OFFERS[drawn]
            buys = random.random() < chance_of_a_sale(segment, months, offer)
            profit = round(0.2 * spend - COSTS[offer], 2) if buys else 0
            table.writerow([segment, months, spend, offer, CHANCES[drawn], profit])


if __name__ == "__main__":
    main()
