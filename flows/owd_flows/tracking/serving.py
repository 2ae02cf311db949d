"""The MLflow model: this file is its code. Each row of `image` is a picture's bytes, in base64 over HTTP."""

import base64
from typing import Any

from mlflow.models import set_model
from mlflow.pyfunc.model import PythonModel, PythonModelContext


class DetectorModel(PythonModel):
    def load_context(self, context: PythonModelContext) -> None:
        from owd_core import Detector

        self.detector = Detector.load(context.artifacts["detector"])

    def predict(self, context, model_input, params=None):  # type: ignore[no-untyped-def]  # MLflow acts on hints
        from mlflow.exceptions import MlflowException

        from owd_core import OwdError

        options: dict[str, Any] = params or {}
        threshold = options.get("threshold", -1.0)
        images = [base64.b64decode(each) if isinstance(each, str) else each for each in model_input["image"]]
        try:
            found = self.detector.detect(
                images,
                classes=list(options.get("classes", ())) or None,
                open_ended=options.get("open_ended", False),
                threshold=None if threshold < 0 else threshold,
            )
        except OwdError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from error
        return [
            {"boxes": each.boxes.tolist(), "scores": each.scores.tolist(), "labels": list(each.labels)}
            for each in found
        ]


set_model(DetectorModel())
