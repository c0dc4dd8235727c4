# Which offer to send, from a log of those that were sent. The log's shape chooses the algorithm.
#   python make_log.py && rl-entry train preset=offers
data:
  path: offers.csv
  observation: [segment, months, spend]
  action: offer
  reward: profit
  probability: chance
