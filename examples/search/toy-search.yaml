# Minimise a plain function. From this folder:
#   rl-entry train preset=toy-search
search:
  trials: 12
  define: toy_objective:define
  objective: toy_objective:objective
  metric: mean_loss
  mode: min
