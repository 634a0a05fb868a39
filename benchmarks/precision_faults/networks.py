"""The architectures that `transformers` does not supply."""

WIDTH, TOKENS, VOCABULARY = 64, 16, 96


def unet():
    import torch
    from torch import nn

    def stage(channels, width, stride=1):
        return nn.Sequential(nn.Conv2d(channels, width, 3, stride, 1), nn.GroupNorm(4, width), nn.LeakyReLU(0.1))

    class UNet(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.down, self.middle = stage(3, 16), stage(16, 32, 2), stage(32, 32)
            self.pool, self.grow = nn.AvgPool2d(3, 2, 1), nn.Upsample(scale_factor=2, mode="bilinear")
            self.up, self.last = nn.ConvTranspose2d(64, 16, 2, 2), stage(32, 16)
            self.head = nn.Conv2d(16, 4, 1)

        def forward(self, image):
            fine = self.first(image)
            coarse = self.down(fine)
            x = self.up(torch.cat([self.grow(self.middle(self.pool(coarse))), coarse], 1))
            return torch.sigmoid(self.head(self.last(torch.cat([x, fine], 1))))

    return UNet()


def mobilenet():
    import torch
    from torch import nn

    class InvertedResidual(nn.Module):
        def __init__(self, activation):
            super().__init__()
            self.expand, self.project = nn.Conv2d(24, 72, 1, bias=False), nn.Conv2d(72, 24, 1)
            self.norm, self.activation = nn.BatchNorm2d(72), activation
            self.depthwise = nn.Conv2d(72, 72, 5, padding=2, groups=72)

        def forward(self, x):
            y = self.activation(self.depthwise(self.activation(self.norm(self.expand(x)))))
            return x + self.project(y * torch.sigmoid(y.mean((2, 3), keepdim=True)))

    stem = nn.Conv2d(3, 24, 3, 2, 1), nn.BatchNorm2d(24), nn.Hardswish()
    blocks = InvertedResidual(nn.ReLU6()), nn.AvgPool2d(2), InvertedResidual(nn.Hardswish())
    head = nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(96, 64), nn.Hardswish(), nn.Linear(64, 32)
    return nn.Sequential(*stem, *blocks, *head)


def text_encoder():
    from keras import Input, Model, layers

    tokens = Input((TOKENS,), 1, "int32")
    x = layers.Embedding(VOCABULARY, WIDTH)(tokens)
    for _ in range(2):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 16)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(WIDTH)(layers.Dense(128, "relu")(x)))
    return Model(tokens, layers.Dense(32)(x))


def inception():
    from keras import Input, Model, layers

    def conv(x, width, window, stride=1):
        return layers.ReLU()(layers.BatchNormalization()(layers.Conv2D(width, window, stride, "same")(x)))

    image = Input((16, 16, 3), 1)
    x = conv(image, 32, 3)
    for _ in range(2):
        pooled = conv(layers.AveragePooling2D(3, 1, "same")(x), 16, 1)
        x = layers.MaxPooling2D()(layers.Concatenate()([conv(x, 16, 1), conv(conv(x, 32, 1), 16, 3), pooled]))
    return Model(image, layers.Dense(32)(layers.Dense(64, "tanh")(layers.Flatten()(x))))


def conformer():
    from keras import Input, Model, layers

    def feed_forward(x):
        return x + 0.5 * layers.Dense(WIDTH)(layers.Dense(96, "silu")(layers.LayerNormalization()(x)))

    features = Input((2 * TOKENS, 20), 1)
    x = feed_forward(layers.Conv1D(WIDTH, 3, 2, "same", activation="relu")(features))
    normed = layers.LayerNormalization()(x)
    x = x + layers.MultiHeadAttention(2, 32)(normed, normed)
    normed = layers.LayerNormalization()(x)
    gated = layers.Dense(WIDTH)(normed) * layers.Dense(WIDTH, "sigmoid")(normed)
    mixed = layers.BatchNormalization()(layers.DepthwiseConv1D(5, padding="same")(gated))
    x = feed_forward(x + layers.Dense(WIDTH)(layers.Activation("silu")(mixed)))
    return Model(features, layers.Dense(32)(layers.LayerNormalization()(x)))


def squeeze_excite():
    from keras import Input, Model, layers

    image = Input((24, 24, 3), 1)
    x = layers.Conv2D(32, 3, 2, "same", activation="relu6")(image)
    for stride in (1, 2, 1):
        y = layers.Conv2D(64, 1, activation="silu")(x)
        y = layers.ReLU(6)(layers.BatchNormalization()(layers.DepthwiseConv2D(3, stride, "same")(y)))
        squeezed = layers.Conv2D(32, 1, activation="relu")(layers.GlobalAveragePooling2D(keepdims=True)(y))
        y = layers.Conv2D(32, 1)(y * layers.Conv2D(64, 1, activation="sigmoid")(squeezed))
        x = x + y if stride == 1 else y
    return Model(image, layers.Softmax()(layers.Conv2D(12, 3)(x)))


def latent_reader():
    from keras import Input, Model, layers

    features = Input((2 * TOKENS, 24), 1)
    memory = layers.Dense(WIDTH, "gelu")(features)
    x = layers.AveragePooling1D(4)(memory)
    x = layers.RMSNormalization()(x + layers.GroupQueryAttention(16, 4, 2)(x, memory))
    normed = layers.LayerNormalization()(x)
    x = x + layers.MultiHeadAttention(4, 16)(normed, normed, use_causal_mask=True)
    x = x + layers.Dense(WIDTH)(layers.Dense(96, "tanh")(x) * layers.Dense(96)(x))
    return Model(features, layers.Dense(32)(x))


def xception():
    from keras import Input, Model, layers

    image = Input((20, 20, 3), 1)
    x = layers.Conv2D(32, 3, activation="relu")(image)
    for width in (32, 48):
        y = layers.BatchNormalization()(layers.SeparableConv2D(width, 3, padding="same")(x))
        y = layers.SeparableConv2D(width, 3, padding="same")(layers.LeakyReLU(0.2)(y))
        x = layers.ReLU()(layers.MaxPooling2D(3, 2, "same")(y) + layers.Conv2D(width, 1, 2)(x))
    return Model(image, layers.Dense(32)(layers.GlobalMaxPooling2D()(x)))


def densenet():
    import torch
    from torch import nn

    class DenseLayer(nn.Sequential):
        def __init__(self, channels):
            super().__init__(nn.BatchNorm2d(channels), nn.ReLU(), nn.Conv2d(channels, 16, 3, padding=1))

        def forward(self, x):
            return torch.cat([x, super().forward(x)], 1)

    stem = nn.Conv2d(3, 16, 5, 1, 2), nn.MaxPool2d(2)
    transition = nn.BatchNorm2d(48), nn.ReLU(), nn.Conv2d(48, 32, 1), nn.AvgPool2d(2)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(48, 32)
    return nn.Sequential(*stem, DenseLayer(16), DenseLayer(32), *transition, DenseLayer(32), *head)


def wavenet():
    import torch
    from torch import nn

    class Gated(nn.Module):
        def __init__(self, dilation):
            super().__init__()
            self.filter, self.gate = (nn.Conv1d(32, 32, 3, padding=dilation, dilation=dilation) for _ in range(2))
            self.mix = nn.Linear(32, 32)

        def forward(self, x):
            gated = torch.tanh(self.filter(x)) * torch.sigmoid(self.gate(x))
            return x + self.mix(gated.transpose(1, 2)).transpose(1, 2)

    return nn.Sequential(nn.Conv1d(4, 32, 3), Gated(1), Gated(2), Gated(4), nn.ReLU(), nn.Conv1d(32, 8, 1))


def patch_transformer():
    from keras import Input, Model, layers

    image = Input((16, 16, 3), 1)
    x = layers.Reshape((16, WIDTH))(layers.Conv2D(WIDTH, 4, 4)(image))
    for heads in (2, 4):
        normed = layers.LayerNormalization()(x)
        x = x + layers.MultiHeadAttention(heads, WIDTH // heads)(normed, normed)
        x = x + layers.Dense(WIDTH)(layers.Dense(96, "gelu")(layers.LayerNormalization()(x)))
    return Model(image, layers.Dense(32)(layers.GlobalAveragePooling1D()(x)))


def feature_pyramid():
    from keras import Input, Model, layers

    image = Input((16, 16, 3), 1)
    levels = [layers.Conv2D(32, 3, padding="same", activation="relu")(image)]
    for _ in range(2):
        levels.append(layers.ReLU()(layers.BatchNormalization()(layers.Conv2D(32, 3, 2, "same")(levels[-1]))))
    x = layers.Conv2D(32, 1)(levels.pop())
    while levels:
        x = layers.UpSampling2D()(x) + layers.Conv2D(32, 1)(levels.pop())
    return Model(image, layers.Conv2D(6, 3, padding="same", activation="sigmoid")(x))
