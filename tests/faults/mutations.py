"""Seeded damage: to bytes, to words, and to the values in JSON, which leaves it well-formed and so gets further."""

import json

NUMBERS = [0, 1, -1, 2, 3, 7, 64, -(2**31), 2**31, 2**63, 10**30, 10**400, 0.5, -0.0, 1e308, float("inf"), float("nan")]
TEXTS = ["", " ", "x", "0", "-1", "\0", "\n", "\ud800", "'", '"', "$", "²", "{}", "[]", "9" * 5000, "[" * 5000]
OTHERS = [None, True, False, [], {}, [[]], [None], [0, 0], ["x"], {"x": 1}]


def damaged_bytes(random, data):
    data = bytearray(data)
    for _ in range(random.choice([1, 1, 2, 8])):
        start = random.randrange(len(data) + 1)
        end = start + random.choice([1, 1, 2, 16, 512])
        match random.randrange(6):
            case 0:
                del data[start:]
            case 1:
                del data[start:end]
            case 2:
                data[start:start] = data[start:end]
            case 3:
                data[start:end] = bytes(len(data[start:end]))
            case _:
                data[start:end] = random.randbytes(len(data[start:end]))
    return bytes(data)


def damaged_words(random, text, vocabulary):
    words = text.split()
    for _ in range(random.randint(1, 2)):
        place = random.randrange(len(words))
        name = words[place].partition("=")[0]
        value = random.choice([*map(str, NUMBERS), *TEXTS, *vocabulary])
        words[place] = random.choice([f"{name}={value}", words[place] + value, f"{words[place]} {value}", value, name])
    return " ".join(words)


def damaged_json(random, text):
    if random.random() < 0.1:
        return damaged_bytes(random, text.encode(errors="replace")).decode(errors="replace")
    root = [json.loads(text)]
    for _ in range(random.choice([1, 1, 1, 2, 3])):
        places = _places(root)
        holder, key = random.choice(places)
        if holder is not root and random.random() < 0.1:
            del holder[key]
        else:
            holder[key] = another_value(random, holder[key], [each[name] for each, name in places])
    return json.dumps(root[0])


def another_value(random, value, neighbours=()):
    """Most often one of the same type, and at times one from elsewhere in the document."""
    if isinstance(value, str) and _is_document(value) and random.random() < 0.8:
        return damaged_json(random, value)
    if type(value) is int and random.random() < 0.4:
        return value + random.choice([-2, -1, 1, 2])
    choices = [*NUMBERS, *TEXTS, *OTHERS]
    if random.random() < 0.6:
        choices = [each for each in random.choice([choices, neighbours]) if type(each) is type(value)] or choices
    return json.loads(json.dumps(random.choice(choices)))


def _is_document(text):
    try:
        return isinstance(json.loads(text), list | dict)
    except (ValueError, RecursionError):
        return False


def _places(root):
    places, holders = [], [root]
    for holder in holders:
        for key in holder if isinstance(holder, dict) else range(len(holder)):
            places.append((holder, key))
            if isinstance(holder[key], list | dict):
                holders.append(holder[key])
    return places
