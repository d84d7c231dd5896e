"""The same network and preprocessing on LitServe, with input replication or one plain pass."""

import argparse
import io

import litserve
import numpy as np
import torch
from fastapi import Request
from PIL import Image

from benchmarks import subjects
from demur.processes import usable_cores


class Api(litserve.LitAPI):
    def __init__(self, *, replicate: bool, threads: int) -> None:
        super().__init__()
        self.replicate, self.threads = replicate, threads

    def setup(self, device: str) -> None:
        torch.set_num_threads(self.threads)
        model = subjects.network("four-block-cnn").to(memory_format=torch.channels_last)
        self.draw = subjects.replicating(model) if self.replicate else lambda images: model(images).softmax(-1)[None]

    def decode_request(self, request: Request) -> torch.Tensor:
        picture = Image.open(io.BytesIO(request["file"].file.read())).convert("RGB")
        return (
            torch.from_numpy(np.array(picture.resize((256, 256), Image.Resampling.BILINEAR)))[None].movedim(3, 1) / 255
        )

    @torch.inference_mode()
    def predict(self, images: torch.Tensor) -> dict[str, list[float]]:
        variance, mean = torch.var_mean(self.draw(images)[:, 0], dim=0, correction=0)
        return {"probability": mean.tolist(), "variance": variance.tolist()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=["replicate", "single"])
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--port", type=int, required=True)
    arguments = parser.parse_args()
    api = Api(replicate=arguments.mode == "replicate", threads=max(1, usable_cores() // arguments.workers))
    server = litserve.LitServer(api, accelerator="cpu", workers_per_device=arguments.workers, timeout=False)
    server.run("127.0.0.1", arguments.port, num_api_servers=1, log_level="warning", generate_client_file=False)
