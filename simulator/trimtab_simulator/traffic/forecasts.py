"""Scores forecasts one sample ahead, on the end of a trace, after fitting on its start."""

import numpy as np
import pandas as pd

from trimtab_models.traffic import forecast
from trimtab_models.traffic.fitting import FitSettings, Rows, fit, fit_trees
from trimtab_models.traffic.forecast import Floats, Forecaster

TRAINING_SHARE = 0.7
LEAST_SAMPLES, MOST_SAMPLES = 20, 100_000


def ewma_forecasts(values: Floats, weight: float) -> Floats:
    """For each value but the first."""
    return pd.Series(values[:-1]).ewm(alpha=weight, adjust=False).mean().to_numpy()


def forecast_errors(values: Floats, start: Forecaster, seed: int) -> dict[str, float]:
    """Mean squared errors, in the values' unit squared. EWMA gets its best weight in hindsight."""
    if len(values) < LEAST_SAMPLES:
        return {}
    values = values[-MOST_SAMPLES:]
    split = round(TRAINING_SHARE * len(values))
    past = Rows.of(values[None, :split])
    test = Rows(*(column[split - 1 :] for column in Rows.of(values[None])))
    hybrid = fit(past, start.network, FitSettings.to_adapt(split), seed)

    inputs, changes, weights = past.lesson()
    trees = fit_trees(forecast.clues(inputs, np.zeros(len(inputs), np.float32)), changes, weights, seed)
    inputs, scale = forecast.encode(test.windows, test.usual)
    change = forecast.tree_change(trees, forecast.clues(inputs, np.zeros(len(inputs), np.float32)))

    def error(forecasts: Floats) -> float:
        return float(np.mean((forecasts - test.following) ** 2))

    return {
        "hybrid": error(hybrid.predict(test.windows, test.usual)),
        "bilstm": error(Forecaster(hybrid.network).predict(test.windows, test.usual)),
        "xgboost": error(np.maximum(test.windows[:, -1] + scale * change, 0)),
        "last": error(test.windows[:, -1]),
        "ewma": min(error(ewma_forecasts(values, weight)[split - 1 :]) for weight in np.arange(1, 10) / 10),
    }
