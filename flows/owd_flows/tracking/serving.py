"""The MLflow model: this file is its code. Each row of `image` is a picture's bytes, in base64 over HTTP."""

import base64
import binascii
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from mlflow.exceptions import MlflowException
from mlflow.models import set_model
from mlflow.pyfunc.model import PythonModel, PythonModelContext


class DetectorModel(PythonModel):
    def load_context(self, context: PythonModelContext) -> None:
        from owd_core import Detector

        self.detector = Detector.load(context.artifacts["detector"])
        # One thread decodes one image at a time, so memory is bounded whatever arrives at once.
        self.worker = ThreadPoolExecutor(1)

    def predict(self, context, model_input, params=None):  # type: ignore[no-untyped-def]  # MLflow acts on hints
        """An answer for each row. One that cannot be read has no boxes and an `error`; if all do, it is a 400."""
        rows = [
            self.worker.submit(self._answer, number, image, params or {}).result()
            for number, image in enumerate(model_input["image"])
        ]
        if rows and all("error" in row for row in rows):
            raise MlflowException.invalid_parameter_value(rows[0]["error"])
        return rows

    def _answer(self, number: int, image: str | bytes, options: dict[str, Any]) -> dict[str, Any]:
        from owd_core import OwdError
        from owd_core.data.images import UnreadableImage

        threshold = options.get("threshold", -1.0)
        try:
            (found,) = self.detector.detect(
                base64.b64decode(image) if isinstance(image, str) else image,
                classes=list(options.get("classes", ())) or None,
                open_ended=options.get("open_ended", False),
                threshold=None if threshold < 0 else threshold,
            )
        except (UnreadableImage, binascii.Error) as error:
            reason = getattr(error, "reason", "it is not base64")
            return {"boxes": [], "scores": [], "labels": [], "error": f"Row {number} cannot be read: {reason}."}
        except OwdError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from error
        return {"boxes": found.boxes.tolist(), "scores": found.scores.tolist(), "labels": list(found.labels)}


set_model(DetectorModel())
