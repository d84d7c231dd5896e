"""Say what this machine lacks for `make gpu`, which installs nothing. It fails where nothing can run."""

import sys
from importlib.util import find_spec

FOR_ANYTHING = ["torch", "torchvision", "timm", "numpy", "pytest"]
FOR_FOLDERS = {  # by module, the package
    "PIL": "pillow",
    "python_multipart": "python-multipart",
    "prometheus_client": "prometheus-client",
    "pydantic_settings": "pydantic-settings",
} | {
    name: name
    for name in [
        *("fastapi", "httptools", "httpx", "jinja2", "onnxruntime", "platformdirs", "psutil"),
        *("pydantic", "rich", "safetensors", "scipy", "typer", "uvicorn"),
    ]
}


def missing_for_folders():
    return sorted(package for module, package in FOR_FOLDERS.items() if not find_spec(module))


def main():
    if missing := [name for name in FOR_ANYTHING if not find_spec(name)]:
        sys.exit(f"Nothing was run: {sys.executable} lacks {', '.join(missing)}. Set PYTHON to one that has them.")
    import torch

    if not torch.cuda.is_available():
        sys.exit(f"Nothing was run: torch {torch.__version__} sees no GPU. `make test` runs the same code on a CPU.")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}.")
    if missing := missing_for_folders():
        print(f"NOT RUN: model folders, calibrating in float16 and the real server. They need {', '.join(missing)}.")


if __name__ == "__main__":
    main()
