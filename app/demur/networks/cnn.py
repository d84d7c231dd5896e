"""Demur's own image classifiers. Each returns logits."""

from torch import Tensor, nn
from torch.nn.functional import max_pool2d, relu

from demur.networks.trunks import build_trunk


class FourBlockCNN(nn.Module):
    """Four unpadded convolution blocks, then one dropout and the classifier."""

    def __init__(
        self, in_channels: int = 3, num_classes: int = 2, *, dropout_rate: float = 0.2, img_size: int = 256
    ) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(in_channels, 16, 3, bias=False), nn.BatchNorm2d(16)
        self.conv2, self.bn2 = nn.Conv2d(16, 32, 3, bias=False), nn.BatchNorm2d(32)
        self.conv3, self.bn3 = nn.Conv2d(32, 32, 5, bias=False), nn.BatchNorm2d(32)
        self.conv4, self.bn4 = nn.Conv2d(32, 64, 3, bias=False), nn.BatchNorm2d(64)
        side = img_size
        for conv, _ in self._blocks():
            side = (side - conv.kernel_size[0] + 1) // 2
        if side < 1:
            raise ValueError(f"its four blocks need images of at least 54 px, not {img_size}")
        self.dropout = nn.Dropout(dropout_rate)
        self.fc1 = nn.Linear(64 * side * side, num_classes)

    def _blocks(self) -> list[tuple[nn.Conv2d, nn.BatchNorm2d]]:
        return [(self.conv1, self.bn1), (self.conv2, self.bn2), (self.conv3, self.bn3), (self.conv4, self.bn4)]

    def forward(self, x: Tensor) -> Tensor:
        for conv, norm in self._blocks():
            x = max_pool2d(relu(norm(conv(x))), 2)
        logits: Tensor = self.fc1(self.dropout(x.flatten(1)))
        return logits


class BayesianCNN(nn.Module):
    """Dropout in every block, as in Gal and Ghahramani's Bayesian convolutional networks."""

    def __init__(
        self,
        in_channels: int = 1,
        num_classes: int = 10,
        *,
        base_channels: int = 32,
        dropout_rate: float = 0.25,
        fc_dropout_rate: float = 0.5,
        img_size: int = 28,
    ) -> None:
        super().__init__()
        narrow, wide = base_channels, 2 * base_channels
        self.features = nn.Sequential(
            nn.Conv2d(in_channels, narrow, 3, padding=1),
            nn.ReLU(),
            nn.Dropout2d(dropout_rate),
            nn.Conv2d(narrow, wide, 3, padding=1),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Dropout2d(dropout_rate),
            nn.Conv2d(wide, wide, 3, padding=1),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Dropout2d(dropout_rate),
        )
        self.head = nn.Sequential(
            nn.Linear(wide * (img_size // 4) ** 2, 256),
            nn.ReLU(),
            nn.Dropout(fc_dropout_rate),
            nn.Linear(256, num_classes),
        )

    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = self.head(self.features(x).flatten(1))
        return logits


class CompactCNN(nn.Module):
    """Five convolutions and a small head. Only the head has dropout, so samples cost almost nothing."""

    def __init__(
        self,
        in_channels: int = 3,
        num_classes: int = 2,
        *,
        base_channels: int | None = None,
        dropout_rate: float = 0.3,
        trunk: str = "shallow",
    ) -> None:
        super().__init__()
        convolutions = build_trunk(trunk, in_channels, base_channels)
        self.features = nn.Sequential(*convolutions.layers, nn.AdaptiveAvgPool2d(1))
        self.head = nn.Sequential(
            nn.Dropout(dropout_rate),
            nn.Linear(convolutions.width, 128),
            nn.ReLU(),
            nn.Dropout(dropout_rate),
            nn.Linear(128, num_classes),
        )

    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = self.head(self.features(x).flatten(1))
        return logits
