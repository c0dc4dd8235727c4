"""Keep Ray's own noise out of the log, unless `rllib.log_level` asks for it."""

import logging
import warnings


def quieten_ray(log_level: str | None) -> None:
    """Set the level of Ray's loggers. With none, also hide the libraries' Python warnings."""
    for name in ("ray", "ray.rllib", "ray.tune"):
        logging.getLogger(name).setLevel(log_level or logging.CRITICAL)
    if log_level is None:
        warnings.filterwarnings("ignore", module=r"(ray|gymnasium|torch)\b")
        warnings.filterwarnings("ignore", message=r".*(Ray|RLlib)\b")
