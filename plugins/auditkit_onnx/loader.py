"""Reads ONNX files, and adopts ONNX models in memory."""

import sys
from pathlib import Path

from auditkit.plugin import (
    Config,
    InputError,
    Loaded,
    Model,
    ModelLoader,
    file_digest,
    first_line,
    require_extra,
)


class OnnxLoader(ModelLoader):
    name = "onnx"
    reads = "models of tables in .onnx files"

    def load(self, config: Config, folder: Path) -> Loaded | None:
        if config.model.path is None or not config.model.path.lower().endswith(".onnx"):
            return None
        onnx, path = require_extra("onnx", "onnx"), folder / Path(config.model.path).expanduser()
        try:
            model = onnx.load_model_from_string(path.read_bytes())
            external = onnx.external_data_helper
            tensors = filter(external.uses_external_data, external._get_all_tensors(model))
            beside = sorted({external.ExternalDataInfo(tensor).location for tensor in tensors})
            onnx.load_external_data_for_model(model, str(path.parent))  # stays in that folder
        except MemoryError:
            raise
        except Exception as error:
            raise InputError(f"cannot read {path.name} as ONNX: {first_line(error)}") from error
        files = {name: file_digest(path.parent / name) for name in (path.name, *beside)}
        return Loaded(model, files, list(files))

    def adopt(self, model: object, config: Config, folder: Path) -> Model | None:
        onnx = sys.modules.get("onnx")
        if onnx is None or not isinstance(model, onnx.ModelProto):
            return None
        require_extra("onnxruntime", "onnx")
        from auditkit_onnx.model import OnnxModel

        return OnnxModel(model, config.model)
