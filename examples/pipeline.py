"""An application of two models, to try `ortdiff record` on."""

from pathlib import Path

import numpy as np
import onnxruntime

for name in ("classifier", "encoder"):
    path = Path(__file__).with_name(name)
    session = onnxruntime.InferenceSession(path.with_suffix(".onnx"))
    session.run(None, {"x": np.load(path.with_suffix(".npy"))})
