"""ResNet-18 (He et al. 2016), under the names that torchvision and timm give its weights."""

from collections.abc import Callable

from torch import Tensor, nn

_SMALL_SIDE = 64


class _Block(nn.Module):
    def __init__(self, before: int, after: int, norm: Callable[[int], nn.Module]) -> None:
        super().__init__()
        stride = after // before
        self.conv1, self.bn1 = nn.Conv2d(before, after, 3, stride, 1, bias=False), norm(after)
        self.conv2, self.bn2 = nn.Conv2d(after, after, 3, 1, 1, bias=False), norm(after)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.extend([nn.Conv2d(before, after, 1, stride, bias=False), norm(after)])

    def forward(self, x: Tensor) -> Tensor:
        added: Tensor = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)
        return added.relu()


class ResNet18(nn.Module):
    """Small images get the usual CIFAR stem: one 3 × 3 convolution, and no pooling."""

    def __init__(self, shape: tuple[int, ...], outputs: int, grouped: bool) -> None:
        super().__init__()

        def norm(channels: int) -> nn.Module:
            return nn.GroupNorm(2, channels) if grouped else nn.BatchNorm2d(channels)

        is_small = max(shape[1:]) <= _SMALL_SIDE
        size, stride = (3, 1) if is_small else (7, 2)
        self.conv1, self.bn1 = (
            nn.Conv2d(shape[0], 64, size, stride, size // 2, bias=False),
            norm(64),
        )
        self.pool = nn.Identity() if is_small else nn.MaxPool2d(3, 2, 1)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(_Block(before, after, norm), _Block(after, after, norm))
            for before, after in ((64, 64), (64, 128), (128, 256), (256, 512))
        )
        self.fc = nn.Linear(512, outputs)

    def forward(self, x: Tensor) -> Tensor:
        x = self.pool(self.bn1(self.conv1(x)).relu())
        scores: Tensor = self.fc(self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean((2, 3)))
        return scores
