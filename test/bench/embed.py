"""Usage: embed.py MODEL TEXTS OUTPUT.npy

Embeds each line of TEXTS as a unit vector, with a model of sentence-transformers in bfloat16.
vector_data.py runs this in a virtual environment that has the packages.
"""

import sys
from importlib import import_module
from pathlib import Path

import numpy as np


def main(name: str, texts: str, output: str) -> None:
    torch, transformers = map(import_module, ("torch", "sentence_transformers"))
    model = transformers.SentenceTransformer(name, device="cpu").to(torch.bfloat16)
    vectors = model.encode(Path(texts).read_text().splitlines(), batch_size=32,
                           show_progress_bar=True).astype(np.float32)
    np.save(output, vectors / np.linalg.norm(vectors, axis=1, keepdims=True))


if __name__ == "__main__":
    main(*sys.argv[1:])
