"""Random chains of the layers that real models have, with an open batch, length, height and width.

Unlike random formulas, these are cut into tasks, laid out, packed and rewritten as a model is. Their floats round.
"""

from property.definitions import Definition

from tilewright.ir import is_open

TOLERANCE = 1e-3
WIDTHS = (3, 8, 16, 17, 24, 32, 40, 48, 64, 72)
ACTIVATIONS = ("{}", "{}", "ops.relu({})", "ops.gelu({})", "ops.tanh({})")


def random_network(rng):
    network = _Network(rng)
    x = rng.choice((network.image, network.sequence, network.sequence))()
    for _ in range(rng.choice((1, 1, 2, 2, 3))):
        x = rng.choice(network.layers_for(x))(x)
    return network.finish(x)


class _Network:
    """Each method adds lines of source, and returns the name of its result."""

    def __init__(self, rng):
        self.rng, self.scope = rng, {}
        self.declarations, self.lines, self.inputs, self.outputs, self.largest = [], [], [], [], {}
        self.run("from tilewright import ops, te")
        self.batch = self.size("b", 3, 5) if self.chance(0.6) else rng.choice((1, 1, 2))

    def finish(self, x):
        self.run(f"tensors = [{', '.join([*self.inputs, x, *self.outputs])}]")
        return Definition("\n".join(self.declarations), "\n".join(self.lines), [], self.largest, TOLERANCE)

    def chance(self, probability):
        return self.rng.random() < probability

    def run(self, line, lines=None):
        exec(line, self.scope)
        (self.lines if lines is None else lines).append(line)

    def let(self, text):
        self.run(f"{(name := f't{len(self.lines)}')} = {text}")
        return name

    def size(self, letter, *largest):
        name = f"{letter}{len(self.largest)}"
        self.run(f"{name} = te.var({name!r})", self.declarations)
        self.largest[name] = self.rng.choice(largest)
        return name

    def placeholder(self, prefix, *shape, dtype="float32"):
        self.inputs.append(name := f"{prefix}{len(self.inputs)}")
        self.run(f"{name} = te.placeholder(({', '.join(map(str, shape))},), {dtype!r}, {name!r})")
        return name

    def weight(self, *shape):
        return self.placeholder("weight", *shape)

    def shape(self, x):
        return self.scope[x].shape

    def activated(self, text):
        return self.let(self.rng.choice(ACTIVATIONS).format(text))

    def layers_for(self, x):
        if len(self.shape(x)) == 4:
            return [self.convolution] * 5 + [self.pooling, self.image_operation, self.patches]
        return [self.dense, self.attention] * 3 + [self.sequence_operation] * 2 + [self.convolution_in_time]

    def sequence(self):
        """(batch, length, features)"""
        length, width = self.size("n", 17, 35, 35, 67, 140), self.rng.choice(WIDTHS)
        if self.chance(0.85):
            return self.placeholder("real", self.batch, length, width)
        words = self.placeholder("in", self.batch, length, dtype="int64")
        return self.let(f"ops.take({self.weight(9, width)}, {words}) + {self.weight(130, width)}[:{length}]")

    def projected(self, x, width):
        if self.chance(0.5):
            return f"({x} @ {self.weight(self.shape(x)[-1], width)})"
        return f"ops.dense({x}, {self.weight(width, self.shape(x)[-1])}, {self.weight(width)})"

    def dense(self, x):
        if self.chance(0.3):
            return self.let(f"{x} + {self.projected(x, self.shape(x)[-1])}")
        return self.activated(self.projected(x, self.rng.choice((*WIDTHS, 130, 300))))

    def sequence_operation(self, x):
        width = self.shape(x)[-1]
        match self.rng.choice(("norm", "norm", "other", "other", "other")):
            case "norm" if self.chance(0.5):
                return self.let(f"ops.layer_norm({x}, {self.weight(width)}, {self.weight(width)})")
            case "norm":
                return self.let(f"ops.rms_norm({x}, {self.weight(width)})")
        forms = (
            "ops.softmax({0}, 1)",
            "ops.log_softmax({0})",
            "{0} - ops.mean({0}, 1, keepdims=True)",
            "ops.sum({0}, 1, keepdims=True)",
            "ops.cumsum({0}, 1)",
            "{0}[:, -1:]",
            "{0}[:, ::2]",
            "ops.flip({0}, 1) + {0}",
            "ops.concatenate([{0}[:, :1], {0}], 1)",
            "ops.transpose({0}, (0, 2, 1)) @ {0} * 0.1",
        )
        return self.let(self.rng.choice(forms).format(x))

    def convolution_in_time(self, x):
        weight = self.weight(self.rng.choice(WIDTHS), self.shape(x)[-1], taps := self.rng.choice((2, 3, 5)))
        sliding = f"stride={self.rng.choice((1, 2, 3))}, padding={self.rng.choice((0, taps // 2))}"
        y = self.activated(f"ops.conv(ops.transpose({x}, (0, 2, 1)), {weight}, {sliding})")
        return self.let(f"ops.transpose({y}, (0, 2, 1))")

    def attention(self, x):
        shared, group, width = self.rng.choice((1, 2)), self.rng.choice((1, 1, 3)), self.rng.choice((5, 8, 16, 24))
        batch, length = f"{x}.shape[0]", f"{x}.shape[1]"

        def heads(count):
            split = f"ops.reshape({self.projected(x, count * width)}, ({batch}, {length}, {count}, {width}))"
            return self.let(f"ops.transpose({split}, (0, 2, 1, 3))")

        query, *remembered = heads(shared * group), heads(shared), heads(shared)
        if self.chance(0.4):
            past = self.size("p", 9, 35, 140)
            for n, new in enumerate(remembered):
                old = self.placeholder("real", batch, shared, past, width)
                remembered[n] = self.let(f"ops.concatenate([{old}, {new}], 2)")
            self.outputs += remembered if self.chance(0.7) else []
        key, value = (self.let(f"ops.repeat({each}, {group}, 1)") if group > 1 else each for each in remembered)
        options = f"{self.mask(batch, length, f'{key}.shape[2]')}, causal={self.chance(0.3)}, safe={self.chance(0.3)}"
        mixed = self.let(f"ops.transpose(ops.attention({query}, {key}, {value}, {options}), (0, 2, 1, 3))")
        return self.let(f"ops.reshape({mixed}, ({batch}, {length}, {shared * group * width}))")

    def mask(self, batch, queries, keys):
        """As exports have them: of padding or of each pair, perhaps causal too, and as flags or as addends."""
        if self.chance(0.3):
            return None
        seen = self.placeholder("seen", batch, 1, queries if self.chance(0.3) else 1, keys, dtype="bool")
        if self.chance(0.5):
            earlier = f"te.compute(({queries}, {keys}), lambda i, j: j <= i + {keys} - {queries})"
            seen = self.let(f"ops.where({earlier}, {seen}, False)")
        hidden = self.rng.choice(("te.const(-3.4028234e38, 'float32')", "te.const(float('-inf'), 'float32')", None))
        return self.let(f"ops.where({seen}, 0.0, {hidden})") if hidden else seen

    def image(self):
        """(batch, channels, height, width)"""
        sides = [self.size(letter, 9, 13, 19) if self.chance(0.85) else 7 for letter in "hw"]
        return self.placeholder("real", self.batch, self.rng.choice(WIDTHS[:6]), *sides)

    def convolution(self, x):
        channels, taps = self.shape(x)[1], self.rng.choice((1, 1, 2, 3, 3, 3, 5))
        if taps % 2 and self.chance(0.3):
            groups = self.rng.choice((1, channels))
            weight = self.weight(channels, channels // groups, taps, taps)
            return self.activated(f"{x} + ops.conv({x}, {weight}, padding={taps // 2}, groups={groups})")
        outputs = self.rng.choice(WIDTHS[:7])
        sliding = f"stride={self.rng.choice((1, 1, 2))}, padding={self.rng.choice((0, taps // 2, taps // 2))}"
        if self.chance(0.1):
            return self.activated(f"ops.conv_transpose({x}, {self.weight(channels, outputs, taps, taps)}, {sliding})")
        weights = f"{self.weight(outputs, channels, taps, taps)}, {self.weight(outputs)}"
        return self.activated(f"ops.conv({x}, {weights}, {sliding}, dilation={self.rng.choice((1, 1, 1, 2))})")

    def pooling(self, x):
        window = self.rng.choice(("2", "3, 2, 1", "3, 1, 1", "3, 2, ceil_mode=True"))
        return self.let(f"ops.{self.rng.choice(('max', 'avg'))}_pool({x}, {window})")

    def image_operation(self, x):
        forms = (
            "{0} * ops.mean({0}, (2, 3), keepdims=True)",
            "ops.instance_norm({0}, eps=0.01)",
            "ops.concatenate([{0}, ops.relu({0})], 1)",
            "ops.repeat(ops.repeat({0}, 2, 2), 2, 3)",
            "ops.pad({0}, [0, 0, (1, 2), (2, 0)], mode='edge')",
        )
        return self.let(self.rng.choice(forms).format(x))

    def patches(self, x):
        """Each pixel becomes a token, or their mean the only one."""
        if any(map(is_open, self.shape(x)[2:])) and self.chance(0.5):
            x = self.let(f"ops.mean({x}, (2, 3), keepdims=True)")
        return self.dense(self.let(f"ops.transpose(ops.flatten({x}, 2), (0, 2, 1))"))
