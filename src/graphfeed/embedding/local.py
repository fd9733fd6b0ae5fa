"""A model in ONNX form that runs in this process, on the CPU. It needs the extra `embed`."""

import json
import os
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
lazy import tokenizers
lazy import tract
lazy from huggingface_hub import snapshot_download
lazy from huggingface_hub.utils.tqdm import disable_progress_bars

from graphfeed.config.embedder import Embedder
from graphfeed.errors import BadRecord, GraphfeedError, ProjectError
from graphfeed.util.locks import FailFastLock

_WEIGHTS = ("onnx/model.onnx", "model.onnx")
_POOLING, _TOKENIZER, _TOKENIZER_CONFIG = "1_Pooling/config.json", "tokenizer.json", "tokenizer_config.json"
_FILES = [*_WEIGHTS, *(f"{name}_data" for name in _WEIGHTS), _POOLING, _TOKENIZER, _TOKENIZER_CONFIG]
_MOST_TOKENS = 512
_loading = FailFastLock()


class LocalModel:
    batch = 16
    concurrency = os.process_cpu_count() or 1
    """The runtime uses one core for a batch."""

    def __init__(self, settings: Embedder, folder: Path) -> None:
        if not all(map(find_spec, ("huggingface_hub", "tokenizers", "tract"))):
            raise ProjectError("a local embedding model needs the extra `embed`; install graphfeed[embed]")
        self._settings, self._folder = settings, folder

    def embed(self, texts: list[str], retry: bool = True) -> Any:
        with _loading.take():
            network = _load(self._folder, self._settings.model, self._settings.revision, self._settings.pooling)
        try:
            return network.embed(texts)
        except tract.TractError:
            raise BadRecord(f"the model {self._settings.model} fails when it runs; choose another") from None

    def close(self) -> None:
        """The model stays loaded, for the other jobs and searches of this process."""


@cache
def _load(project_folder: Path, model: str, revision: str, pooling: str | None) -> _Network:
    folder = project_folder / model
    try:
        if not folder.is_dir():
            with disable_progress_bars():
                folder = Path(snapshot_download(model, revision=revision or None, allow_patterns=_FILES))
    except Exception as error:
        hint = "check `embedder.model` and the network, or name a folder that has the model"
        raise GraphfeedError(f"cannot download {model} from Hugging Face ({type(error).__name__}); {hint}") from None
    weights = [folder / name for name in _WEIGHTS if (folder / name).is_file()]
    if not (weights and (folder / _TOKENIZER).is_file()):
        hint = "choose a model in ONNX form, such as Xenova/all-MiniLM-L6-v2"
        raise GraphfeedError(f"the model {model} lacks {_WEIGHTS[0]} or {_TOKENIZER}; {hint}")
    try:
        return _Network(folder, weights[0], pooling or _pooling_of(folder))
    except (tract.TractError, ValueError) as error:
        hint = "choose another, or serve it behind `embedder.url`"
        raise GraphfeedError(f"the model {model} cannot run here ({str(error)[:200]}); {hint}") from None


def _pooling_of(folder: Path) -> str:
    file = folder / _POOLING
    config = json.loads(file.read_bytes()) if file.is_file() else {"pooling_mode": "mean"}
    for name, flag in (("mean", "pooling_mode_mean_tokens"), ("cls", "pooling_mode_cls_token")):
        if config.get(flag) or config.get("pooling_mode") == name:
            return name
    raise ValueError("its pooling is neither mean nor cls")


class _Network:
    def __init__(self, folder: Path, weights: Path, pooling: str) -> None:
        config = folder / _TOKENIZER_CONFIG
        stated = json.loads(config.read_bytes()).get("model_max_length") if config.is_file() else None
        self._most_tokens, self._pooling = min(stated or _MOST_TOKENS, _MOST_TOKENS), pooling
        self._tokenizer = tokenizers.Tokenizer.from_file(folder / _TOKENIZER).compile()
        model = tract.onnx().load(str(weights))
        self._inputs = [model.input_name(index) for index in range(model.input_count())]
        if unknown := set(self._inputs) - {"input_ids", "attention_mask", "token_type_ids"}:
            raise ValueError(f"it takes the input {min(unknown)}")
        self._runnable = model.into_model().into_runnable()

    def embed(self, texts: list[str]) -> Any:
        """A text that has more tokens than the model takes gets the sum of its parts' vectors, so none is left out."""
        parts = [(index, ids) for index, text in enumerate(texts) for ids in self._tokens(text)]
        vectors = self._run([ids for _, ids in parts])
        sums = np.zeros((len(texts), vectors.shape[1]), np.float32)
        for (index, ids), vector in zip(parts, vectors, strict=True):
            sums[index] += len(ids) * vector
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    def _tokens(self, text: str) -> list[list[int]]:
        ids = self._tokenizer.encode(text, padding=None, truncation=None).ids
        if len(ids) <= self._most_tokens:
            return [ids]
        return self._tokens(text[: len(text) // 2]) + self._tokens(text[len(text) // 2 :])

    def _run(self, rows: list[list[int]]) -> Any:
        ids = np.zeros((len(rows), max(map(len, rows))), np.int64)
        mask = np.zeros_like(ids)
        for index, row in enumerate(rows):
            ids[index, : len(row)], mask[index, : len(row)] = row, 1
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        output = self._runnable.run([inputs[name] for name in self._inputs])[0].to_numpy()
        if output.ndim == 2:  # The model has pooled its tokens itself.
            return output
        if self._pooling == "cls":
            return output[:, 0]
        return (output * mask[:, :, None]).sum(axis=1) / mask.sum(axis=1, keepdims=True)
