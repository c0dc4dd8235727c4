"""A greedy rule for MPE's simple_spread, in which agents must cover as many landmarks."""

import numpy as np

MOVES = np.array([[0, 0], [-1, 0], [1, 0], [0, -1], [0, 1]])  # by action
COASTING = 0.4  # an agent that stops pushing glides this many times its velocity
NEAR_ENOUGH = 0.1


def greedy(observation):
    """Pair off the closest agent and landmark again and again, and head for this agent's own."""
    count = len(observation) // 6
    velocity = observation[:2]
    # All positions are relative to this agent, which is the first.
    landmarks = observation[4 : 4 + 2 * count].reshape(count, 2)
    others = observation[4 + 2 * count : 2 + 4 * count].reshape(count - 1, 2)
    agents = np.vstack([[0, 0], others])
    distances = np.linalg.norm(agents[:, None] - landmarks, axis=2)
    while True:
        agent, landmark = np.unravel_index(distances.argmin(), distances.shape)
        if agent == 0:
            break
        distances[agent], distances[:, landmark] = np.inf, np.inf
    way = landmarks[landmark] - COASTING * velocity
    return 0 if np.abs(way).max() < NEAR_ENOUGH else int((MOVES @ way).argmax())
