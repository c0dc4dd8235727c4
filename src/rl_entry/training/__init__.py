"""From a Plan to trained policies, through RLlib."""
