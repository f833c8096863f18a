"""The flows under a file path, for `prefect deploy` and for work pools."""

from daskforest.flows.pipelines import evaluate_flow, retrain_flow, score_flow, train_flow

__all__ = ["evaluate_flow", "retrain_flow", "score_flow", "train_flow"]
