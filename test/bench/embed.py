"""Usage: embed.py TEXTS OUTPUT.npy

Embeds each line of TEXTS with sentence-transformers/all-MiniLM-L6-v2, by way of its ONNX copy.
vector_data.py runs this in a virtual environment that has the packages.
"""

import sys
from importlib import import_module
from pathlib import Path

import numpy as np

MODEL = "Xenova/all-MiniLM-L6-v2"
BATCH = 64


def main() -> None:
    hub, runtime, tokenizers = map(import_module, ("huggingface_hub", "onnxruntime", "tokenizers"))
    tokenizer = tokenizers.Tokenizer.from_file(hub.hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.no_padding()
    options = runtime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    model = runtime.InferenceSession(hub.hf_hub_download(MODEL, "onnx/model.onnx"), options)

    texts = Path(sys.argv[1]).read_text().splitlines()
    tokens = [encoding.ids for encoding in tokenizer.encode_batch(texts)]
    lengths = np.array([len(ids) for ids in tokens])
    vectors = np.zeros((len(texts), 384), np.float32)
    # Texts of one length need no padding.
    for length in np.unique(lengths):
        rows = np.flatnonzero(lengths == length)
        for start in range(0, len(rows), BATCH):
            batch = rows[start:start + BATCH]
            ids = np.array([tokens[row] for row in batch], np.int64)
            states = model.run(None, {"input_ids": ids, "attention_mask": np.ones_like(ids),
                                      "token_type_ids": np.zeros_like(ids)})[0]
            vectors[batch] = states.mean(axis=1)
        print(f"\r{lengths[lengths <= length].sum() / lengths.sum():.0%}", end="", flush=True)
    print()
    np.save(sys.argv[2], vectors / np.linalg.norm(vectors, axis=1, keepdims=True))


if __name__ == "__main__":
    main()
