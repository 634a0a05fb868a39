"""Subclassed Keras models, which unlike functional ones have lines. They keep the weights that Keras starts them with.

So their biases are zero and their norms do next to nothing, which leaves many tensors equal to the one before.
"""


def _model(call, **layers):
    import keras

    class Network(keras.Model):
        def __init__(self):
            super().__init__(name="network")
            for name, layer in layers.items():
                layer.name = name
                setattr(self, name, layer)

        def call(self, x):
            return call(self, x)

    return Network()


def separable():
    from keras import layers, ops

    def call(net, x):
        x = net.stem(x)
        y = net.first(x)
        y = ops.relu(net.norm(y))
        y = net.second(y)
        x = net.pool(x + y)
        return net.head(ops.mean(x, (1, 2)))

    convs = {name: layers.SeparableConv2D(8, 3, padding="same") for name in ("first", "second")}
    rest = {"norm": layers.BatchNormalization(), "pool": layers.MaxPooling2D(), "head": layers.Dense(10, "softmax")}
    return _model(call, stem=layers.Conv2D(8, 3, 2, activation="elu"), **convs, **rest)


def autoencoder():
    from keras import layers, ops

    def call(net, x):
        fine = net.down(x)
        coarse = net.wide(fine)
        grown = net.grow(net.deep(coarse))
        joined = ops.concatenate([grown, fine], -1)
        return ops.tanh(net.up(joined)) + x

    return _model(
        call,
        down=layers.Conv2D(8, 3, 2, "same", activation="leaky_relu"),
        wide=layers.Conv2D(8, 3, padding="same", dilation_rate=2, activation="relu"),
        deep=layers.Conv2D(8, 3, 2, "same"),
        grow=layers.UpSampling2D(interpolation="bilinear"),
        up=layers.Conv2DTranspose(3, 3, 2, "same"),
    )


def mixer():
    from keras import layers, ops

    def call(net, x):
        x = ops.reshape(net.patches(x), (1, 16, 24))
        across = ops.transpose(net.first(x), (0, 2, 1))
        across = ops.gelu(net.tokens(across))
        x = x + ops.transpose(across, (0, 2, 1))
        x = x + net.narrow(net.widen(net.second(x)))
        return net.head(ops.max(x, 1))

    norms = {name: layers.LayerNormalization() for name in ("first", "second")}
    dense = {"tokens": layers.Dense(16), "widen": layers.Dense(48, "gelu"), "narrow": layers.Dense(24)}
    return _model(call, patches=layers.Conv2D(24, 4, 4), head=layers.Dense(10), **norms, **dense)


def tagger():
    from keras import layers, ops

    def call(net, x):
        x = net.features(x)
        x = net.memory(x)
        x = net.gated(x)
        return ops.log_softmax(net.tags(x))

    cells = {"memory": layers.LSTM(8, return_sequences=True), "gated": layers.GRU(8, return_sequences=True)}
    return _model(call, features=layers.Conv1D(8, 3, activation="relu"), tags=layers.Dense(5), **cells)


def towers():
    from keras import layers, ops

    def call(net, x):
        left = net.left(x[:, :12])
        right = net.right(x[:, 12:])
        left = left / ops.sqrt(ops.sum(left * left, -1, keepdims=True))
        right = net.unit(right)
        crossed = net.cross(left * right) * left
        return ops.sigmoid(net.score(crossed + right))

    dense = {"left": layers.Dense(16, "selu"), "right": layers.Dense(16, "softplus"), "cross": layers.Dense(16)}
    return _model(call, unit=layers.UnitNormalization(), score=layers.Dense(4), **dense)


def keywords():
    from keras import layers, ops

    def call(net, x):
        x = ops.log(ops.abs(x) + 0.1)
        x = net.rescale(x)
        x = net.groups(net.first(x))
        x = net.slope(x)
        x = ops.hard_silu(net.second(x))
        return net.head(net.pool(x))

    convs = {"first": layers.Conv1D(16, 3, padding="causal"), "second": layers.Conv1D(16, 3, 2)}
    rest = {"groups": layers.GroupNormalization(4), "slope": layers.PReLU(), "pool": layers.GlobalAveragePooling1D()}
    return _model(call, rescale=layers.Rescaling(0.5, 0.2), head=layers.Dense(6), **convs, **rest)


def fire():
    from keras import layers, ops

    def call(net, x):
        x = net.pool(net.stem(x))
        squeezed = net.squeeze(x)
        x = ops.concatenate([net.narrow(squeezed), net.wide(squeezed)], -1)
        x = net.classes(net.drop(x))
        return ops.softmax(net.mean(x))

    sizes = {"stem": (16, 3), "squeeze": (4, 1), "narrow": (8, 1), "wide": (8, 3), "classes": (10, 1)}
    convs = {name: layers.Conv2D(*size, padding="same", activation="relu") for name, size in sizes.items()}
    return _model(
        call, pool=layers.MaxPooling2D(3, 2), drop=layers.Dropout(0.5), mean=layers.GlobalAvgPool2D(), **convs
    )


def shuffle():
    from keras import layers, ops

    def call(net, x):
        kept, changed = ops.split(net.stem(net.pad(x)), 2, -1)
        changed = ops.relu6(net.before(changed))
        changed = net.norm(net.depthwise(changed))
        changed = ops.silu(net.after(changed))
        x = ops.reshape(ops.stack([kept, changed], -1), (1, 8, 8, 16))
        return net.head(net.flatten(net.pool(x)))

    convs = {"stem": layers.Conv2D(16, 3, 2), "before": layers.Conv2D(8, 1), "after": layers.Conv2D(8, 1)}
    rest = {"pad": layers.ZeroPadding2D(), "pool": layers.AveragePooling2D(4), "flatten": layers.Flatten()}
    depthwise = layers.DepthwiseConv2D(3, padding="same")
    return _model(call, depthwise=depthwise, norm=layers.BatchNormalization(), head=layers.Dense(10), **convs, **rest)


def highway():
    from keras import layers, ops

    def call(net, x):
        x = net.entry(x)
        gate = net.gate(x)
        x = gate * net.change(x) + (1 - gate) * x
        mean, spread = net.mean(x), ops.exp(0.5 * net.spread(x))
        return net.decode(ops.softsign(mean) * spread)

    activations = {"entry": "relu", "gate": "sigmoid", "change": "tanh", "mean": None, "spread": None, "decode": None}
    return _model(call, **{name: layers.Dense(16, activation) for name, activation in activations.items()})


def pooled_attention():
    from keras import layers, ops

    def call(net, x):
        x = net.embed(x)
        x = x + net.attention(net.norm(x), x)
        weights = ops.softmax(net.score(ops.tanh(net.project(x))), 1)
        return net.head(ops.sum(weights * x, 1))

    dense = {"embed": layers.Dense(16), "project": layers.Dense(8), "score": layers.Dense(1), "head": layers.Dense(4)}
    return _model(call, attention=layers.MultiHeadAttention(2, 8), norm=layers.RMSNormalization(), **dense)


def pixel_shuffle():
    from keras import layers, ops

    def call(net, x):
        features = net.entry(x)
        change = net.second(net.first(features))
        features = features + 0.1 * change
        tiles = ops.reshape(net.grow(features), (1, 8, 8, 2, 2, 3))
        image = ops.reshape(ops.transpose(tiles, (0, 1, 3, 2, 4, 5)), (1, 16, 16, 3))
        return ops.clip(image + net.nearest(x), -2, 2)

    widths = {"entry": (8, None), "first": (8, "relu"), "second": (8, None), "grow": (12, None)}
    convs = {name: layers.Conv2D(width, 3, padding="same", activation=end) for name, (width, end) in widths.items()}
    return _model(call, nearest=layers.UpSampling2D(), **convs)


def points():
    from keras import layers, ops

    def call(net, x):
        x = x - ops.mean(x, 1, keepdims=True)
        turn = ops.reshape(net.turn(ops.max(net.probe(x), 1)), (1, 3, 3))
        x = net.first(ops.matmul(x, turn))
        x = ops.leaky_relu(net.norm(net.second(x)))
        return net.head(net.pool(x))

    convs = {"probe": layers.Conv1D(8, 1, activation="relu"), "first": layers.Conv1D(8, 1, activation="relu")}
    rest = {"second": layers.Conv1D(16, 1), "norm": layers.BatchNormalization(), "pool": layers.GlobalMaxPooling1D()}
    return _model(call, turn=layers.Dense(9), head=layers.Dense(5), **convs, **rest)


# What builds each, and the shape of its input.
NETWORKS = {
    "separable": (separable, (1, 17, 17, 3)),
    "autoencoder": (autoencoder, (1, 16, 16, 3)),
    "mixer": (mixer, (1, 16, 16, 3)),
    "tagger": (tagger, (1, 7, 6)),
    "towers": (towers, (1, 20)),
    "keywords": (keywords, (1, 20, 10)),
    "fire": (fire, (1, 15, 15, 3)),
    "shuffle": (shuffle, (1, 16, 16, 3)),
    "highway": (highway, (1, 12)),
    "pooled-attention": (pooled_attention, (1, 9, 6)),
    "pixel-shuffle": (pixel_shuffle, (1, 8, 8, 3)),
    "points": (points, (1, 32, 3)),
}
