"""`demur`, as it runs where the torch extra is not installed."""

import sys
from importlib.machinery import PathFinder

from demur.cli import main
from demur.extras import TORCH_EXTRA


class WithoutTorch(PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        return None if name in TORCH_EXTRA else super().find_spec(name, path, target)


if __name__ == "__main__":
    sys.meta_path[sys.meta_path.index(PathFinder)] = WithoutTorch
    main()
