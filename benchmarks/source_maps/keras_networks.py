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


# What builds each, and the shape of its input.
NETWORKS = {
    "separable": (separable, (1, 17, 17, 3)),
    "autoencoder": (autoencoder, (1, 16, 16, 3)),
    "mixer": (mixer, (1, 16, 16, 3)),
    "tagger": (tagger, (1, 7, 6)),
    "towers": (towers, (1, 20)),
    "keywords": (keywords, (1, 20, 10)),
}
